from qmon.cli.app import main

main()
