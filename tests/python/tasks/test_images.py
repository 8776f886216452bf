"""Image classifiers, detectors and two-tower models against `transformers`, and reading images."""

import io

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import fusewright as fw
from fusewright._tasks.pictures import read_picture
from support import hub, media_models
from support.command import export, result_of


def picture(width, height):
    coarse = np.random.default_rng(width).integers(256, size=(3, 4, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height))


def encoded(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


PICTURES = [picture(120, 90), picture(47, 100), picture(64, 64), picture(300, 110)]


def assert_same_labels(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert [x["label"] for x in ours] == [x["label"] for x in theirs]
        assert [x["score"] for x in ours] == pytest.approx([x["score"] for x in theirs], abs=1e-4)


@torch.no_grad()
def test_a_classifier_gives_the_library_s_labels_and_takes_any_size(tmp_path):
    model, processor = media_models.resnet(tmp_path)
    pipeline = fw.pipeline(path := export(tmp_path, tmp_path / "model.fw"))
    library = transformers.pipeline("image-classification", model, image_processor=processor)
    assert_same_labels(pipeline.classify(PICTURES * 3, top_k=3), library(PICTURES, top_k=3) * 3)

    PICTURES[0].save(tmp_path / "first.png")
    [labelled] = result_of("run", path, tmp_path / "first.png")["results"]
    assert [labelled] == pipeline.classify(np.asarray(PICTURES[0]))
    pixels = torch.randn(1, 3, 150, 77)
    torch.testing.assert_close(pipeline.program(pixels)["logits"], model(pixels).logits)


@torch.no_grad()
def test_a_detector_gives_the_library_s_boxes(tmp_path):
    model, processor = media_models.detr(tmp_path)
    pipeline = fw.pipeline(export(tmp_path, tmp_path / "model.fw"))
    results = pipeline.detect(PICTURES, 0.01)
    assert results[0] == pipeline.detect(PICTURES[0], 0.01) != []
    for image, found in zip(PICTURES, results, strict=True):
        outputs = model(**processor(image, return_tensors="pt"))
        [expected] = processor.post_process_object_detection(outputs, 0.01, [image.size[::-1]])
        order = expected["scores"].argsort(descending=True)
        names = [model.config.id2label[i] for i in expected["labels"][order].tolist()]
        assert [x["label"] for x in found] == names
        np.testing.assert_allclose([x["score"] for x in found], expected["scores"][order], 1e-3)
        boxes = [list(x["box"].values()) for x in found]
        np.testing.assert_allclose(boxes, expected["boxes"][order], atol=0.1)


@torch.no_grad()
def test_two_towers_embed_texts_and_images_in_one_space(tmp_path):
    model, tokenizer, processor = media_models.clip(tmp_path)
    pipeline, texts = fw.pipeline(export(tmp_path, tmp_path / "model.fw")), ["a b c", "h"]
    tokens = tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
    expected = model(**tokens, **processor(PICTURES[:2], return_tensors="pt"))
    mixed = pipeline.embed([texts[0], PICTURES[0], encoded(PICTURES[1]), texts[1]])
    np.testing.assert_allclose(mixed[[0, 3]], expected.text_embeds, atol=1e-5)
    np.testing.assert_allclose(mixed[1:3], expected.image_embeds, atol=1e-5)
    np.testing.assert_allclose(pipeline.embed(PICTURES[0]), mixed[1], atol=1e-6)

    scores, best = expected.logits_per_image.softmax(-1).max(-1)
    found = pipeline.classify(PICTURES[:2], texts, template="{}")
    assert [x["label"] for x in found] == [texts[i] for i in best]
    assert [x["score"] for x in found] == pytest.approx(scores.tolist(), abs=1e-4)
    with pytest.raises(fw.InvalidInputError, match="no labels of its own"):
        pipeline.classify(PICTURES)


def test_images_are_read_upright_in_any_mode():
    image, exif = PICTURES[0], Image.Exif()
    exif[0x0112] = 6  # the camera was turned a quarter
    gray = image.convert("L")
    for source, expected in [
        (encoded(image.transpose(Image.Transpose.ROTATE_90), exif=exif), image),
        (encoded(image.convert("CMYK"), "TIFF"), image),
        (encoded(Image.fromarray(np.asarray(gray) * np.uint16(257))), gray),
        (encoded(Image.fromarray(np.asarray(gray) * np.uint16(257)), "PPM"), gray),
        (encoded(gray.convert("I"), "TIFF"), gray),
        (encoded(gray.convert("F"), "TIFF"), gray),
        (encoded(Image.fromarray(np.asarray(gray) / np.float32(255)), "TIFF"), gray),
        (encoded(gray.convert("P"), "GIF"), gray),
        (np.asarray(gray)[..., None], gray),
        (encoded(Image.new("LA", (3, 2))), Image.new("L", (3, 2), 255)),
    ]:
        np.testing.assert_array_equal(read_picture(source), expected.convert("RGB"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"words", "it is not one of JPEG"),
        (encoded(PICTURES[0], "EPS"), "it is not one of JPEG"),
        (encoded(PICTURES[0])[:-200], "truncated"),
        (np.zeros((4, 4, 3)), "expected a path"),
        (Image.new("RGB", (0, 4)), "empty"),
        (Image.new("I", (4, 4), -1), "not from 0 to 65535"),
    ],
    ids=range(6),
)
def test_bad_images_are_named(source, message):
    with pytest.raises(fw.InvalidInputError, match=message):
        read_picture(source)


@pytest.mark.models
@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "microsoft/resnet-50"])
def test_real_classifiers(tmp_path, name):
    hub.require(name)
    expected = transformers.pipeline("image-classification", name)(PICTURES, top_k=3)
    actual = fw.pipeline(export(name, tmp_path / "model.fw")).classify(PICTURES, top_k=3)
    assert_same_labels(actual, expected)
