from fetchman2.cli.main import main

main()
