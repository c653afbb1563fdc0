"""How qmon's processes start one another and talk."""
