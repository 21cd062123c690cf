"""Thumbnails. Those of images of different sizes are compared with those of each image alone."""

import numpy as np
import pytest
import torch

import batchtree as bt

from ..trees import LIBRARIES, convert
from .helpers import traced_peak
from .page import Page, first_rows


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("layout", ["HWC", "CHW", "RGBA", "grey", "unit floats"])
def test_thumbnails_are_the_images(library, layout):
    rgb = np.random.default_rng(0).integers(256, size=(3, 16, 20, 3), dtype=np.uint8)
    leaf, expected = {
        "HWC": (rgb, rgb),
        "CHW": (rgb.transpose(0, 3, 1, 2), rgb),
        "RGBA": (rgb[..., [0, 1, 2, 0]], rgb),
        "grey": (rgb[..., 0], rgb[..., 0]),
        "unit floats": (np.float32(rgb / 255), rgb),
    }[layout]
    np.testing.assert_array_equal(Page(bt.Batch(x=convert(leaf, library))).images, expected)


def test_thumbnails_of_other_floats_are_stretched():
    image = np.full((1, 16, 16), -3.0)
    image[0, 0, :3] = 5, -1, np.nan
    assert Page(bt.Batch(x=image)).images[0][0, :4].tolist() == [255, 64, 0, 0]


def test_thumbnails_are_few_small_and_present():
    frames = np.broadcast_to(
        np.arange(40, dtype=np.uint8).reshape(2, 20, 1, 1, 1), (2, 20, 200, 300, 3)
    )
    images = Page(bt.Ragged(frames, [2, 1])).images
    assert [image[0, 0, 0] for image in images] == [0, 1, 20]
    assert images[0].shape == (40, 60, 3)
    assert not Page(bt.Masked(frames, [False, False])).images
    assert len(Page(bt.Batch({f"camera{i}": frames for i in range(20)})).images) == 24


@pytest.mark.parametrize("shape", [(32, 32), (32, 32, 3), (32, 32, 17), (32, 32, 20, 64)])
def test_batch_axes_and_features_are_not_images(shape):
    assert not Page(bt.Batch(x=np.ones(shape), reward=np.ones((32, 32)))).images


SIZES = [(20, 30), (150, 70), (16, 16), (33, 129)]


def photos(sizes=SIZES):
    """Images with no pixel of 0 or 255, so that any padding would show."""
    rng = np.random.default_rng(0)
    return [rng.integers(1, 255, size=(*size, 3), dtype=np.uint8) for size in sizes]


def assert_shows(tree, images):
    expected = [Page(bt.Batch(x=image[None])).images[0] for image in images]
    for shown, alone in zip(Page(tree).images, expected, strict=True):
        np.testing.assert_array_equal(shown, alone, strict=True)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("change", "axes"),
    [
        pytest.param(lambda x: x, (0, 1), id="HWC"),
        pytest.param(lambda x: x.transpose(2, 0, 1), (1, 2), id="CHW"),
        pytest.param(lambda x: x.transpose(2, 0, 1), (0, 1, 2), id="CHW, all lists"),
        pytest.param(lambda x: x[..., : 1 if len(x) == 16 else 3], (0, 1, 2), id="some grey"),
        pytest.param(lambda x: x[..., [0, 1, 2, 0]], (0, 1), id="RGBA"),
        pytest.param(lambda x: x[..., 0], (0, 1), id="grey"),
        pytest.param(lambda x: np.float32(x) + 1000, (0, 1), id="stretched floats"),
    ],
)
def test_images_of_different_sizes_look_as_each_does_alone(library, change, axes):
    images = list(map(change, photos()))
    lists = bt.collate(images, ragged={(): axes})
    padded = bt.repad(lists, multiple_of=7, fill=255)
    packed = bt.to_packed(lists, length=50_000, fill=255)
    packed_rows = bt.Packed(*bt.pack(padded))
    for form in (padded, packed, packed_rows):
        assert_shows(bt.tree_map(lambda x: convert(x, library), form), images)


def test_one_side_may_vary_alone():
    images = photos([(20, 30), (70, 30)])
    for packed in (False, True):
        assert_shows(bt.collate(images, ragged={(): 0}, packed=packed), images)


@pytest.mark.parametrize("packed", [False, True])
def test_images_in_lists_and_absent_ones(packed):
    a, b, c, d = photos()
    records = [{"page": a, "figures": [b, c]}, {"figures": []}, {"page": d, "figures": [a]}]
    tree = bt.collate(records, ragged={"page": (0, 1), "figures": (0, 1)}, packed=packed)
    assert_shows(tree, [b, c, a, a, d])
    assert_shows(tree[2], [a, d])
    assert [row["page"] for row in first_rows(tree)] == [
        "<uint8 (20, 30, 3)>",
        "--",
        "<uint8 (33, 129, 3)>",
    ]
    assert first_rows(tree)[0]["figures"] == "[<uint8 (150, 70, 3)>, <uint8 (16, 16, 3)>]"


def test_a_caption_has_the_index_and_the_size():
    texts = Page(bt.collate(photos(), ragged={(): (0, 1)})).texts
    assert "[1] 150\N{MULTIPLICATION SIGN}70" in texts


def test_an_odd_image_hides_no_other():
    images = photos([(20, 30), (0, 30), (2, 900), (30, 20), (24, 24)])
    shapes = [x.shape for x in Page(bt.collate(images, ragged={(): (0, 1)})).images]
    assert shapes == [(20, 30, 3), (1, 60, 3), (30, 20, 3), (24, 24, 3)]


def test_narrow_images_of_different_sizes():
    lines = bt.collate(photos([(16, 128), (18, 192)]), ragged={(): (0, 1)})
    assert [x.shape for x in Page(lines).images] == [(8, 64, 3), (6, 64, 3)]


def test_lists_that_are_no_images():
    rng = np.random.default_rng(0)
    outlines = [[rng.random((20 + i % 2, 3)) for i in range(20)]]  # The rows differ in length.
    vectors = [rng.random((n, 32)) for n in (32, 32, 40)]
    tokens = [np.ones((n, n), int) for n in (20, 30)]
    assert not Page(bt.collate(outlines, ragged=[()])).images
    assert not Page(bt.pad(vectors)).images
    assert not Page(bt.collate(tokens, ragged={(): (0, 1)})).images
    pixels = bt.Masked(np.ones((1, 20, 20, 3)), rng.random((1, 20, 20)) < 0.5)
    assert not Page(bt.Batch(x=pixels, id=[0])).images


def test_a_list_of_three_grey_frames_is_three_images():
    frames = photos([(16, 20)])[0].transpose(2, 0, 1)
    assert_shows(bt.pad([frames]), frames)


def test_the_cost_does_not_grow_with_the_batch():
    def peak(count):
        pixels = torch.ones((), dtype=torch.uint8).expand(1, 500, 400, 3)
        widths = torch.tensor(300).expand(1, 500)
        lists = bt.Ragged(bt.Ragged(pixels, widths), torch.tensor([450]))
        lists = bt.tree_map(lambda x: x.expand(count, *x.shape[1:]), lists)
        html, size = traced_peak(lists._repr_html_)
        assert html.count("<img") == 6
        return size

    assert peak(10**7) < 1.5 * peak(10**5)
