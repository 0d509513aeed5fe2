"""Reading a picture's file, with all its bits and bands.

The model card copies these functions, so they use nothing else of this package, and import the
readers of rarer formats only when they meet one.
"""

import io
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError


def read_picture(
    picture: Image.Image | NDArray[Any] | str | PathLike[str] | IO[bytes], pillow_only: bool = False
) -> Image.Image | NDArray[Any]:
    """The upright picture: an image of 8 bits, or else its values [row, column, band].

    `pillow_only` takes what Pillow makes of the file, which is 8 bits of deep colour.
    """
    if isinstance(picture, np.ndarray):
        return np.atleast_3d(picture)
    if not isinstance(picture, Image.Image):
        try:
            image = Image.open(picture)
        except UnidentifiedImageError:
            return _read_rare_format(_bytes_of(picture))
        with image:
            return read_picture(image, pillow_only)

    file = getattr(picture, "filename", None) or getattr(picture, "fp", None)
    if file and not pillow_only and _loses_values(picture, file):
        return _upright(_read_rare_format(_bytes_of(file)), _orientation(picture))
    try:
        picture.load()
    except OSError:
        if not file or picture.format not in ("JPEG", "MPO"):
            raise
        picture = _read_unended_jpeg(_bytes_of(file))
    orientation = _orientation(picture)
    if picture.mode == "F" or picture.mode.startswith("I"):
        values = np.atleast_3d(np.asarray(picture))
        if picture.mode.startswith("I;16") or (picture.mode, picture.format) == ("I", "PPM"):
            values = values.astype(np.uint16)
        tags = getattr(picture, "tag_v2", {})
        white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
        if white_is_zero and not pillow_only:  # Pillow inverts only those of 8 bits
            values = -values if picture.mode == "F" else ~values
        return _upright(values, orientation)
    if orientation == 1:
        return picture
    steps = ["FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE"]
    steps += ["ROTATE_270", "TRANSVERSE", "ROTATE_90"]
    return picture.transpose(Image.Transpose[steps[orientation - 2]])


def _bytes_of(file: Any) -> bytes:
    if isinstance(file, str | PathLike):
        return Path(file).read_bytes()
    file.seek(0)
    return file.read()


def _loses_values(image: Any, file: Any) -> bool:
    """Whether Pillow would drop bits or bands of this file."""
    if image.format == "PNG" and image.mode in ("RGB", "RGBA"):
        return ";16" in image.tile[0][3] if image.tile else _bytes_of(file)[24] == 16
    if image.format != "TIFF" or image.tag_v2.get(ExifTags.Base.SamplesPerPixel, 1) == 1:
        return False
    has_alpha = tuple(image.tag_v2.get(ExifTags.Base.ExtraSamples, ())) in ((1,), (2,))
    bands = image.tag_v2[ExifTags.Base.SamplesPerPixel] - (1 if has_alpha else 0)
    is_deep = max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))) > 8
    return is_deep or bands != len(set(image.getbands()) - set("AaX"))


def _read_rare_format(content: bytes) -> Any:
    """HEIC, or a PNG or TIFF as an array in which transparent pixels are masked."""
    if content[4:8] == b"ftyp":
        import pi_heif

        pi_heif.register_heif_opener()
        return read_picture(Image.open(io.BytesIO(content)))
    if content.startswith(b"\x89PNG"):
        import imagecodecs

        values = np.atleast_3d(imagecodecs.png_decode(content))
        has_alpha = values.shape[2] in (2, 4)
    elif content.startswith((b"II", b"MM")):
        import tifffile

        with tifffile.TiffFile(io.BytesIO(content)) as tiff:
            page = tiff.pages.first
            if page.imagewidth * page.imagelength > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):
                raise Image.DecompressionBombError
            values, has_alpha = np.atleast_3d(page.asarray()), page.extrasamples in ((1,), (2,))
            values = np.moveaxis(values, 0, -1) if page.axes == "SYX" else values
    else:
        raise ValueError("not an image")
    if not has_alpha:
        return values
    opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    hidden = (values[..., -1:] < opaque / 2).repeat(values.shape[2] - 1, axis=2)
    return np.ma.masked_array(values[..., :-1], hidden)


def _read_unended_jpeg(content: bytes) -> Image.Image:
    """Some cameras leave out the closing marker. If more is missing, what we add will show."""
    one, other = (
        Image.open(io.BytesIO(content + filler * 64 + b"\xff\xd9")) for filler in (b"\0", b"\xaa")
    )
    if one.tobytes() != other.tobytes():
        raise ValueError("cut short")
    return one


def _orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # of many kinds; damaged metadata leaves the picture whole
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def _upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    values = values.swapaxes(0, 1) if orientation >= 5 else values
    values = values[::-1] if orientation in (3, 4, 7, 8) else values
    return values[:, ::-1] if orientation in (2, 3, 6, 7) else values
