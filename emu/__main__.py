from emu.cli.main import main

raise SystemExit(main())
