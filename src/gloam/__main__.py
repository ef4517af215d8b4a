from gloam.cli import main

main()
