"""What `import qmon` gives a script: a thin layer on the station's client."""
