"""How qmon's processes talk: the engine with its station, and a station with windows and commands."""
