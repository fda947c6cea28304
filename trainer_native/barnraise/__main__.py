from barnraise.cli.main import main

main()
