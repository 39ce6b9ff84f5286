from ctxwire.cli import main

main()
