"""Makes this environment import the checkout's code. Only the generated messages stay installed."""

import shutil
import sysconfig
from pathlib import Path

site_packages = Path(sysconfig.get_path("platlib"))
for path in (site_packages / "oiparts_ros").iterdir():
    if path.is_dir() and path.name not in ("action", "msg", "srv"):
        shutil.rmtree(path)
    elif path.suffix == ".py":
        path.unlink()
(site_packages / "oiparts_ros_checkout.pth").write_text(f"{Path(__file__).resolve().parents[1]}\n")
