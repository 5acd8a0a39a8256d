from monai_fmri.cli import main

main()
