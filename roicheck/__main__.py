from roicheck.cli import main

main(prog_name="roicheck")
