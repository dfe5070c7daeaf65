from proxy.cli.main import app

app(prog_name="spendgate")
