from oiparts_ros.cli import main

main(prog_name="oiparts")
