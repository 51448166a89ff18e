"""kb.ops.rgb_to_gray, compared with Pillow."""

import ml_dtypes
import numpy as np
import pytest
import torch
from PIL import Image

import kernbind as kb
from support.frameworks import gradients

gray = kb.ops.rgb_to_gray
WEIGHTS = np.array([0.299, 0.587, 0.114])


def pillows(image):
    return np.asarray(Image.fromarray(np.ascontiguousarray(image)).convert("L"))


def picture(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def test_every_color_is_pillows():
    colors = np.arange(2**24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)
    expected = pillows(colors)
    np.testing.assert_array_equal(gray(colors), expected, strict=True)
    np.testing.assert_array_equal(gray(colors[..., :3].copy()), expected)


@pytest.mark.parametrize("channels", [3, 4])
def test_every_framework(xp, channels):
    images = picture(2, 67, 131, channels)
    expected = [pillows(x) for x in images]
    np.testing.assert_array_equal(xp.read(gray(xp.from_numpy(images))), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("channels", [3, 4])
def test_floats(dtype, channels):
    image = (picture(53, 101, channels) / 255).astype(dtype)
    image[..., 3:] = np.nan
    found = gray(image)
    assert found.dtype == dtype
    tolerance = 2 * float(ml_dtypes.finfo(dtype).eps)
    expected = image[..., :3].astype(float) @ WEIGHTS
    np.testing.assert_allclose(found.astype(float), expected, tolerance)


def test_views(mutable):
    host = picture(90, 70, 4)
    x = mutable.from_numpy(host)
    views = [
        lambda x: x[..., :3],
        lambda x: x[..., 1:],
        lambda x: x[3:80, 5:50],
        lambda x: x.reshape(-1)[1 : 1 + 80 * 70 * 3].reshape(80, 70, 3),
        lambda x: x.reshape(4, 90, 70).swapaxes(0, 1).swapaxes(1, 2),
    ]
    if mutable.name != "torch":
        views.append(lambda x: x[..., 2::-1])
    for view in views:
        np.testing.assert_array_equal(mutable.read(gray(view(x))), pillows(view(host)))


def test_lists_and_pictures():
    assert gray([[255, 0, 0], [0, 255, 0]]).tolist() == [76, 150]
    assert gray([1.0, 0.0, 0.0]).tolist() == 0.299
    assert gray(np.zeros((0, 5, 3), np.uint8)).shape == (0, 5)
    image = Image.fromarray(picture(5, 7, 3))
    np.testing.assert_array_equal(gray(image), np.asarray(image.convert("L")))
    assert gray([image, image]).shape == (2, 5, 7)
    for other in image.convert("CMYK"), [image.convert("CMYK")]:
        with pytest.raises(ValueError, match="has the mode CMYK"):
            gray(other)


def test_refusals():
    with pytest.raises(ValueError, match="requires channels == 3 or channels == 4"):
        gray(picture(3, 8, 8))
    for image in np.zeros((2, 3), np.int32), [[300, 0, 0]]:
        with pytest.raises(TypeError, match="needs uint8 or floats, got int"):
            gray(image)


@pytest.mark.parametrize("channels", [3, 4])
def test_gradient(differentiable, channels):
    xp = differentiable
    (slope,) = gradients(xp, lambda x: gray(x) * xp.array([1, 2]), xp.array(picture(2, channels)))
    expected = np.outer([1, 2], [*WEIGHTS, 0][:channels])
    np.testing.assert_allclose(xp.read(slope), expected, rtol=1e-6)


def test_the_gradient_checks_its_channels_too(tf):
    @tf.function(input_signature=[tf.TensorSpec(None)])
    def slope(x):  # TensorFlow drops the forward node.
        return tf.gradients(gray(x), x, tf.ones(9))[0]

    assert slope(tf.ones((9, 4))).shape == (9, 4)
    for channels in 1, 5:
        with pytest.raises(tf.errors.InvalidArgumentError, match="requires channels == 3"):
            slope(tf.ones((9, channels)))


def test_second_gradient():
    image = torch.rand(2, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(gray, image)


@pytest.mark.gpu
@pytest.mark.alone
def test_past_32_bits():
    tile = torch.from_numpy(picture(1, 1001, 3)).cuda()
    result = gray(tile.repeat(2**31 // 1000, 1, 1))
    assert torch.equal(result, gray(tile).expand_as(result))
