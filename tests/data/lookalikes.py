"""Tiny folders with the names, formats and quirks of the real downloads.

Each builder writes under `root` and returns the true masks by photo name. A forged region is also
painted into its photo (see `painted_region`), so a wrong pairing or repair shows without any table.
"""

import json
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

SIZE = (32, 48)
NIST16_COLUMNS = (
    "ProbeFileName",
    "ProbeMaskFileName",
    "IsTarget",
    "IsManipulationTypeRemoval",
    "BaseFileName",
    "CorrespondingControlFileName",
)


def region(name, size=SIZE):
    """A rectangle that depends on the name, and that no flip or turn maps to itself."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    height, width = size
    top, left = rng.integers(0, height // 4), rng.integers(0, width // 4)
    mask = np.zeros(size, bool)
    mask[top : top + height // 3, left : left + width // 3] = True
    return mask


def photo(host, mask=None, size=SIZE):
    """The host's dark noise, brightened where the mask is set."""
    size = size if mask is None else mask.shape
    pixels = np.random.default_rng(zlib.crc32(host.encode())).integers(0, 60, (*size, 3), np.uint8)
    return pixels if mask is None else pixels + mask[..., None] * np.uint8(190)


def painted_region(image):
    return image.mean(axis=-1) > 125


def write(path, pixels, mode=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels * np.uint8(255) if pixels.dtype == bool else pixels)
    (image.convert(mode) if mode else image).save(path, **options)
    return path


def write_pair(photo_path, mask_path, *, host=None, mode=None, size=SIZE):
    mask = region(f"{photo_path.parent.name}/{photo_path.name}", size)
    write(photo_path, photo(host or f"{photo_path.parent.name}/{photo_path.name}", mask))
    write(mask_path, mask, mode)
    return mask


def coverage(root, numbers=range(1, 21), size=SIZE):
    folder, truth = root / "COVERAGE", {}
    for number in numbers:
        forgery, mask = folder / f"image/{number}t.tif", folder / f"mask/{number}forged.tif"
        truth[forgery.name] = write_pair(forgery, mask, host=str(number), size=size)
        write(folder / f"image/{number}.tif", photo(str(number), size=size))
        for decoy in ("copy", "paste"):
            write(folder / f"mask/{number}{decoy}.tif", truth[forgery.name][::-1, ::-1])
    return truth


# A photo's name, its mask's corrected stem, and the mask's folder and mode.
CASIA1_PAIRS = [
    ("Sp_D_CNN_A_ani0049_ani0084_0266.jpg", "Sp_D_CNN_A_ani0049_ani0084_0266", "Sp", "L"),
    ("Sp_D_NRN_A_art0013_ani0049_0409.JPG", "Sp_D_NRN_A_ani0049_art0013_0409", "Sp", "RGB"),
    ("Sp_D_NNN_A_pla0002_pla0002_0333.jpg", "Sp_S_NNN_A_pla0002_pla0002_0333", "CM", "RGBA"),
    ("Sp_S_NNN_R_sec0007_sec0007.0500.jpg", "Sp_S_NNN_R_sec0007_sec0007_0500", "CM", "L"),
    ("Sp_D_NNN_A_nat0003_nat0004_0001.jpg", "Sp_D_NNN_A_nat0003_nat0004_0001", "Sp", "L"),
    *(
        (f"Sp_S_NNN_{s}_txt0001_txt0001_0001.jpg", f"Sp_S_NNN_{s}_txt0001_txt0001_0001", "CM", "L")
        for s in "CRT"
    ),
    ("Sp_D_CNN_A_sec0012_ani0007_0275.jpg", "Sp_D_CNN_A_sec0012_ani0007_0275", "Sp", "L"),
]


def casia1(root, photos="Sp"):
    folder, truth = root / "CASIA1", {}
    for name, stem, kind, mode in CASIA1_PAIRS:
        mask = folder / "CASIA 1.0 groundtruth" / kind / f"{stem}_gt.png"
        truth[name] = write_pair(folder / photos / name, mask, mode=mode)
        if stem.endswith("0275"):
            write(mask, np.rot90(truth[name], -1))
    write(folder / photos / "Sp_D_NRN_A_sce0011_cha0011_0542.jpg", photo("no mask"))
    write(folder / "Au/Au_ani_0049.jpg", photo("ani0049"))
    write(folder / "Au/Au_pla_0002.JPG", photo("pla0002"))
    return truth


def casia2(root, masks="CASIA 2 Groundtruth"):
    folder, truth = root / "CASIA2", {}
    for name, mask in {
        "Tp_D_CND_M_N_ani00049_sec00096_00138.tif": "Tp_D_CND_M_N_ani00049_sec00096_00138_gt.png",
        "Tp_D_CNN_M_B_nat00099_nat00056_11105.jpg": "Tp_D_CNN_M_B_nat00056_nat00099_11105_gt.png",
        "Tp_D_NRD_S_N_cha10002_cha10001_20094.jpg": "Tp_D_NRD_S_N_cha10002_cha10001_20094_gt3.png",
    }.items():
        truth[name] = write_pair(folder / "Tp" / name, folder / masks / mask)
    transposed = "Tp_S_NNN_S_N_art00001_art00001_11227"
    write(folder / "Tp" / f"{transposed}.tif", photo(transposed))
    write(folder / masks / f"{transposed}_gt.png", region(transposed).T)
    (folder / "Tp/_list.txt").write_text("not a photo")
    write(folder / "Au/Au_nat_00056.bmp", photo("nat00056"))
    return truth


def columbia(root, count=8):
    """Splices 1 and 2 share a host, as do 3 and 4, and so on. The authentic photo is the first host."""
    folder, truth, size = root / "Columbia", {}, (64, 96)
    for number in range(1, count + 1):
        name = f"canong3_canonxt_sub_{number:02d}"
        mask = truth[f"{name}.tif"] = region(name, size)
        write(folder / f"4cam_splc/{name}.tif", photo(f"host {(number + 1) // 2}", mask))
        colours = np.where(mask[..., None], np.uint8([0, 200, 0]), np.uint8([200, 0, 0]))
        write(folder / f"4cam_splc/edgemask/{name}_edgemask.jpg", colours, subsampling=0)
        for decoy in ("edgemask_3", "edgemask_old"):
            write(folder / f"4cam_splc/edgemask/{name}_{decoy}.jpg", colours[::-1])
    write(folder / "4cam_auth/canong3_02_sub_01.tif", photo("host 1", size=size))
    write(folder / "4cam_auth/edgemask/canong3_02_sub_01_edgemask.jpg", colours)
    (folder / "4cam_splc/Thumbs.db").write_bytes(b"\0")
    return truth


def nist16(root, bases=8):
    """Two forgeries and a control for each base photo. The first forgery is more than half forged."""
    folder, truth, rows = root / "NIST16", {}, [NIST16_COLUMNS]
    for number in range(2 * bases):
        name, mask = f"NC2016_{number:04d}.jpg", f"reference/manipulation/mask/NC2016_{9999 - number}.png"
        base, control = f"world/NC2016_{7000 + number // 2}.jpg", f"probe/NC2016_{5000 + number // 2}.jpg"
        truth[name] = region(name) if number else ~region(name)
        write(folder / "probe" / name, photo(base, truth[name]))
        write(folder / mask, ~truth[name])
        rows.append((f"probe/{name}", mask, "Y", "Y", base, control))
        if number % 2:
            write(folder / control, photo(base))
            rows.append((control, "", "N", "N", "", ""))
    nist16_table(root).write_text("".join("|".join(row) + "\n" for row in rows))
    return truth


def nist16_table(root):
    return root / "NIST16/reference/manipulation/NC2016-manipulation-ref.csv"


def custom(root, count=10, images="images", masks="masks", size=SIZE):
    return {
        f"photo{n}.png": write_pair(
            root / images / f"photo{n}.png", root / masks / f"photo{n}_gt.png", size=size
        )
        for n in range(count)
    }


def benco_list(root, count=5):
    """Writes `root/list.json`, with one authentic photo."""
    truth = custom(root, count, images="Tp", masks="Gt")
    write(root / "Tp/real.png", photo("real"))
    rows = [[f"Tp/{name}", f"Gt/{Path(name).stem}_gt.png"] for name in truth]
    (root / "list.json").write_text(json.dumps([*rows, ["Tp/real.png", "Negative"]]))
    return truth


def imd2020(root, count=4):
    truth = {}
    for folder in (root / f"id{number}" for number in range(count)):
        write(folder / f"{folder.name}_orig.jpg", photo(folder.name))
        for name in ("first.jpg", "second.png"):
            mask = folder / f"{Path(name).stem}_mask.png"
            truth[f"{folder.name}/{name}"] = write_pair(folder / name, mask, host=folder.name)
    return truth
