from chalknet.cli.main import run

run()
