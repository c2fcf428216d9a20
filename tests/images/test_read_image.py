import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from forgery_core.images import ImageError, find_images, read_image, read_orientation, stored_size

ROWS, COLUMNS = np.mgrid[:48, :64]
PHOTO = np.stack([5 * ROWS, 4 * COLUMNS, 250 - 2 * ROWS - COLUMNS], axis=-1).astype(np.uint8)
GREY = PHOTO[..., 1]


def encode(image, file_format, **options):
    stream = io.BytesIO()
    image.save(stream, file_format, **options)
    return stream.getvalue()


def exif_with(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def displayed(orientation):
    image = Image.fromarray(PHOTO)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


def png_claiming(width, height):
    png = encode(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("file_format", "options", "tolerance"),
    [
        ("PNG", {}, 0),
        ("TIFF", {}, 0),
        ("TIFF", {"compression": "tiff_lzw"}, 0),
        ("WEBP", {"lossless": True}, 0),
        ("JPEG", {"quality": 98, "subsampling": 0}, 4),
    ],
)
def test_orientation_is_applied_only_when_asked(tmp_path, orientation, file_format, options, tolerance):
    path = tmp_path / "photo"
    path.write_bytes(encode(Image.fromarray(PHOTO), file_format, exif=exif_with(orientation), **options))
    for source in (path, path.read_bytes()):
        np.testing.assert_allclose(read_image(source, upright=False).astype(int), PHOTO, atol=tolerance)
        upright = read_image(source, upright=True)
        np.testing.assert_allclose(upright.astype(int), displayed(orientation), atol=tolerance)
        assert upright.flags.c_contiguous and upright.flags.writeable
        assert stored_size(source) == PHOTO.shape[:2]
        assert read_orientation(source) == orientation


@pytest.mark.parametrize("file_format", ["HEIF", "AVIF"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_phone_formats_are_turned_once(file_format, orientation):
    data = encode(Image.fromarray(PHOTO), file_format, quality=95, exif=exif_with(orientation).tobytes())
    assert np.abs(read_image(data, upright=True).astype(int) - displayed(orientation)).mean() < 3
    assert stored_size(data) == read_image(data, upright=False).shape[:2]


@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", exif_with(0), exif_with(9)], ids=["junk", "0", "9"])
@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "WEBP"])
def test_bad_exif_does_not_cost_the_photo(file_format, exif):
    assert (
        read_image(encode(Image.fromarray(PHOTO), file_format, exif=exif), upright=True).shape == PHOTO.shape
    )


@pytest.mark.parametrize(("mode", "file_format"), [("RGBA", "PNG"), ("CMYK", "TIFF"), ("RGB", "BMP")])
def test_colour_modes_give_the_clean_photo(mode, file_format):
    image = Image.fromarray(PHOTO).convert(mode)
    if mode == "RGBA":
        image.putalpha(Image.fromarray(GREY))
    np.testing.assert_array_equal(read_image(encode(image, file_format), upright=True), PHOTO)


def test_cmyk_jpeg_is_not_inverted():
    data = encode(Image.fromarray(PHOTO).convert("CMYK"), "JPEG", quality=98)
    np.testing.assert_allclose(read_image(data, upright=True).astype(int), PHOTO, atol=4)


@pytest.mark.filterwarnings("error")
def test_palette_gives_colours_not_indices():
    image = Image.fromarray(PHOTO).quantize(16)
    colours = np.reshape(image.getpalette(), (-1, 3))[np.asarray(image)]
    data = encode(image, "PNG", transparency=bytes(range(16)))
    np.testing.assert_array_equal(read_image(data, upright=True), colours)


@pytest.mark.parametrize("file_format", ["PNG", "TIFF"])
@pytest.mark.parametrize(
    "image",
    [Image.fromarray(GREY), Image.fromarray(GREY).convert("LA"), Image.fromarray(GREY * np.uint16(257))],
    ids=["8-bit", "alpha", "16-bit"],
)
def test_grey_becomes_three_equal_channels(image, file_format):
    np.testing.assert_array_equal(read_image(encode(image, file_format), upright=True), np.dstack([GREY] * 3))


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("clean", [PHOTO, GREY], ids=["rgb", "grey"])
def test_16_bit_tiff_is_scaled_not_clipped(tmp_path, clean, byteorder):
    tifffile.imwrite(tmp_path / "deep.tif", clean * np.uint16(256) + 100, byteorder=byteorder)
    expected = np.broadcast_to(np.atleast_3d(clean), PHOTO.shape)
    np.testing.assert_array_equal(read_image(tmp_path / "deep.tif", upright=True), expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF", "AVIF", "BMP", "GIF"])
def test_truncated_file_is_named(tmp_path, file_format):
    data = encode(Image.fromarray(PHOTO), file_format)
    (tmp_path / "cut").write_bytes(data[: len(data) * 4 // 5])
    with pytest.raises(ImageError, match="cut is damaged"):
        read_image(tmp_path / "cut", upright=True)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not in a supported format"),
        (b"<html>Not found</html>", "not in a supported format"),
        (encode(Image.fromarray(PHOTO), "EPS"), "not in a supported format"),
        (encode(Image.fromarray(GREY.astype(np.float32)), "TIFF"), "32-bit"),
        (png_claiming(16_000, 16_000), "more than 250 megapixels"),
        (png_claiming(90_000, 90_000), "more than 250 megapixels"),
    ],
    ids=["empty", "text", "eps", "float", "large", "huge"],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_unusable_file_is_named(tmp_path, data, message):
    (tmp_path / "odd.png").write_bytes(data)
    with pytest.raises(ImageError, match=rf"odd\.png .*{message}"):
        read_image(tmp_path / "odd.png", upright=True)


def test_missing_file_is_named(tmp_path):
    with pytest.raises(ImageError, match=r"gone\.jpg cannot be read"):
        read_image(tmp_path / "gone.jpg", upright=True)


@pytest.mark.filterwarnings("error")
def test_200_megapixel_header_is_accepted():
    assert stored_size(png_claiming(16_320, 12_240)) == (12_240, 16_320)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP", "GIF"])
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(position=st.integers(0, 200), value=st.integers(0, 255))
def test_damaged_header_gives_a_photo_or_an_image_error(file_format, position, value):
    data = bytearray(encode(Image.fromarray(PHOTO[:12, :16]), file_format, exif=exif_with(6)))
    data[position % len(data)] = value
    try:
        image = read_image(bytes(data), upright=True)
    except ImageError:
        return
    assert image.dtype == np.uint8 and image.shape[2:] == (3,)


def test_find_images_is_recursive_sorted_and_skips_hidden_files(tmp_path):
    wanted = ["a/deep/x.HEIC", "a/y.tif", "b.JPG", "folder.png/z.webp"]
    for name in [*reversed(wanted), "._b.JPG", ".cache/c.png", "notes.txt", "Thumbs.db"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]


def test_find_images_follows_links_but_not_in_circles(tmp_path):
    for folder in ("photos/own", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "x.png").touch()
    photos = tmp_path / "photos"
    (photos / "linked").symlink_to(tmp_path / "elsewhere")
    (photos / "alias").symlink_to(photos / "own")
    (photos / "own" / "loop").symlink_to(photos)
    assert find_images(photos) == [photos / "linked/x.png", photos / "own/x.png"]
