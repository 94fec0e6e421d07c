import numpy as np
import pytest
from PIL import Image

import keras_lipconv as klc
from keras_lipconv.data.masks import pairs as module

TRUE = np.random.default_rng(0).integers(0, 3, (4, 3, 4)).repeat(8, 1).repeat(8, 2)
TRUE[0][TRUE[0] == 0] = 1  # One image lacks a class.
GREYS, COLOURS = np.uint8([0, 128, 255]), np.uint8([[0, 0, 0], [0, 200, 0], [200, 0, 0]])


def with_palette(mask):
    image = Image.fromarray(mask.astype("uint8"))
    image.putpalette(COLOURS[::-1].tobytes())
    return image


FORMS = {
    "indices": (lambda m: Image.fromarray(m.astype("uint8")), (0, 1, 2)),
    "grey": (lambda m: Image.fromarray(GREYS[m]), (0, 128, 255)),
    "grey as RGBA": (lambda m: Image.fromarray(GREYS[m]).convert("RGBA"), (0, 128, 255)),
    "shrunk": (lambda m: Image.fromarray(GREYS[m]).convert("RGB").quantize(), (0, 128, 255)),
    "16 bits": (lambda m: Image.fromarray(m.astype("uint16") * 1000), (0, 1000, 2000)),
    "colours": (lambda m: Image.fromarray(COLOURS[m]), tuple(map(tuple, COLOURS))),
    "palette": (with_palette, (0, 1, 2)),
}


def write(root, form="grey", name="{}.png", folder="masks"):
    for each in ("images", folder):
        (root / each).mkdir(exist_ok=True)
    for number, mask in enumerate(TRUE):
        Image.fromarray(COLOURS[mask]).save(root / "images" / f"{number}.bmp")
        FORMS[form][0](mask).save(root / folder / name.format(number))
    return root / "images", root / folder


@pytest.mark.parametrize("form", FORMS)
def test_each_way_to_save_a_mask_gives_the_same_classes(form, tmp_path):
    data = klc.data.load_masks(*write(tmp_path, form))
    assert data.masks.tolist() == TRUE.tolist() and data.values == FORMS[form][1]
    np.testing.assert_allclose(data.images, COLOURS[TRUE] / 255, 1e-6)


@pytest.mark.parametrize("name", ["{}_mask.png", "mask_{}.PNG", "{}-Segmentation.tif"])
def test_a_masks_name_may_say_what_it_is(name, tmp_path):
    assert (klc.data.load_masks(*write(tmp_path, name=name)).masks == TRUE).all()


def test_one_folder_needs_patterns(tmp_path):
    folder, _ = write(tmp_path, folder="images")
    assert (klc.data.load_masks(folder / "*.bmp", folder / "*.png").masks == TRUE).all()
    with pytest.raises(ValueError, match="give patterns"):
        klc.data.load_masks(folder, folder)
    with pytest.raises(ValueError, match="its own mask"):
        klc.data.load_masks(folder / "*.png", folder / "*.png")


def test_masks_are_scaled_and_cropped_with_their_images(tmp_path):
    data = klc.data.load_masks(*write(tmp_path), image_size=12)
    assert data.masks.tolist() == TRUE[:, 1::2, 5:29:2].tolist()
    assert np.abs(data.images - COLOURS[data.masks] / 255).max() < 0.2
    rest, held = data.hold_out(0.25)
    assert sorted(rest.files + held.files) == list(data.files)
    assert (held.masks[0] == data.masks[data.files.index(held.files[0])]).all()


def test_jpeg_masks_need_their_values(tmp_path):
    folders = write(tmp_path, name="{}.jpg")
    with pytest.raises(ValueError, match=r"0\.jpg is a JPEG"):
        klc.data.load_masks(*folders)
    assert (klc.data.load_masks(*folders, values=[255, 128, 0]).masks == 2 - TRUE).all()


def test_what_does_not_pair_is_named(tmp_path, monkeypatch):
    images, masks = write(tmp_path)
    Image.new("L", (24, 32)).save(masks / "2.png")
    with pytest.raises(ValueError, match=r"2\.bmp is 24x32, but its mask 32x24"):
        klc.data.load_masks(images, masks)
    (masks / "2.png").write_bytes(b"")
    with pytest.raises(ValueError, match=r"Cannot read the image .*2\.png"):
        klc.data.load_masks(images, masks)
    monkeypatch.setattr(module, "MAX_MASKED_PIXELS", 100)
    with pytest.raises(ValueError, match="past the limit"):
        klc.data.load_masks(images, masks)
    (masks / "2.png").unlink()
    with pytest.raises(ValueError, match=r"no mask, such as .*2\.bmp"):
        klc.data.load_masks(images, masks)
    with pytest.raises(ValueError, match="no images in"):
        klc.data.load_masks(images, tmp_path / "missing")


def rewrite(folder, masks, palettes=(None,)):
    for number, mask in enumerate(masks):
        image = Image.fromarray(mask.astype("uint8"))
        palette = palettes[number % len(palettes)]
        if palette is not None:
            image.putpalette(palette.tobytes().ljust(768, b"\xe0"))
        image.save(folder / f"{number}.png")


@pytest.mark.parametrize("other", [COLOURS // 2 + 9, GREYS.repeat(3), COLOURS[::-1]])
def test_a_palette_masks_labels_are_its_indices(other, tmp_path):
    images, masks = write(tmp_path)
    rewrite(masks, TRUE, (COLOURS, other))
    assert klc.data.load_masks(images, masks, values=[0, 1, 2]).masks.tolist() == TRUE.tolist()


def test_palettes_that_swap_colours_are_asked_about(tmp_path):
    images, masks = write(tmp_path)
    rewrite(masks, TRUE, (COLOURS, COLOURS // 2 + 9))
    assert klc.data.load_masks(images, masks).masks.tolist() == TRUE.tolist()
    rewrite(masks, TRUE, (COLOURS, COLOURS[::-1]))
    with pytest.raises(ValueError, match="palettes differ"):
        klc.data.load_masks(images, masks)


@pytest.mark.parametrize("palette", [None, COLOURS])
@pytest.mark.parametrize("values", [None, [0, 1, 2]])
def test_a_border_of_255_is_void(values, palette, tmp_path):
    images, masks = write(tmp_path)
    bordered = TRUE.copy()
    bordered[:, 7:9] = 255
    rewrite(masks, bordered, (palette,))
    data = klc.data.load_masks(images, masks, values=values)
    assert data.masks.tolist() == bordered.tolist() and data.values == (0, 1, 2)
    listed = klc.data.load_masks(images, masks, values=[0, 1, 2, 255])
    assert listed.masks.tolist() == np.minimum(bordered, 3).tolist()


def test_class_numbers_are_not_guessed(tmp_path):
    images, masks = write(tmp_path, "indices")
    with pytest.raises(ValueError, match="holds the value 2, which `values` lacks"):
        klc.data.load_masks(images, masks, values=[0, 1])
    rewrite(masks, 255 * (TRUE == 2))
    assert klc.data.load_masks(images, masks).masks.tolist() == (TRUE // 2).tolist()
    with pytest.raises(ValueError, match="If 255 is a class"):
        klc.data.load_masks(images, masks, values=[0, 1])


def test_the_images_of_a_test_folder_are_the_ones_held_out():
    files = tuple(f"test/{split}/{n}.png" for split in ("train", "val", "test") for n in range(3))
    data = klc.data.MaskedImages(np.ones((9, 2, 2, 1)), np.ones((9, 2, 2)), files, (0, 1))
    rest, test = data.hold_out(0.2)
    train, validation = rest.hold_out(0.2)
    assert (train.files, validation.files, test.files) == (files[:3], files[3:6], files[6:])
