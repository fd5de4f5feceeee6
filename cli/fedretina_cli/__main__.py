from fedretina_cli.main import main

main()
