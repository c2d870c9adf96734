"""whisper, with a tiny model of random weights, decodes on the card as it does on the host."""

import dataclasses

import pytest
import torch
import whisper
from support.hardware import card

pytestmark = [pytest.mark.targets("cpu", "npu", "mps"), pytest.mark.filterwarnings("ignore")]
SOUND = torch.arange(2 * whisper.audio.SAMPLE_RATE).mul(0.05).sin()


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    torch.manual_seed(0)
    sizes = whisper.ModelDimensions(80, 1500, 16, 2, 1, 51865, 32, 16, 2, 2)
    weights = whisper.Whisper(sizes).state_dict()
    weights["decoder.positional_embedding"].normal_(std=3)  # whisper leaves it unset. Large, it varies the tokens
    file = tmp_path_factory.mktemp("whisper") / "tiny.pt"
    torch.save({"dims": dataclasses.asdict(sizes), "model_state_dict": weights}, file)
    return str(file)


def decode(model, **options):
    spectrogram = whisper.log_mel_spectrogram(whisper.pad_or_trim(SOUND), device=model.device)
    return whisper.decode(model, spectrogram, whisper.DecodingOptions(sample_len=8, without_timestamps=True, **options))


def test_the_model_goes_to_the_card_by_itself(checkpoint):
    model = whisper.load_model(checkpoint)
    assert model.device == model.alignment_heads.device == card() and model.alignment_heads.is_sparse


@pytest.mark.parametrize("options", [{"fp16": False}, {"fp16": False, "beam_size": 2, "language": "en"}, {}], ids=str)
def test_decode(checkpoint, options):
    result, expected = (decode(whisper.load_model(checkpoint, device), **options) for device in ("cuda", "cpu"))
    assert result.audio_features.device == card()
    assert result.audio_features.dtype == (torch.half if options.get("fp16", True) else torch.float)
    assert (result.language, result.tokens) == (expected.language, expected.tokens) and len(set(result.tokens)) > 1


def test_transcribe_with_the_time_of_each_word(checkpoint):
    def words(device):
        options = {"temperature": 0, "fp16": False, "sample_len": 8, "without_timestamps": True, "language": "en"}
        result = whisper.load_model(checkpoint, device).transcribe(SOUND, word_timestamps=True, **options)
        return [(word["word"], word["start"], word["end"]) for part in result["segments"] for word in part["words"]]

    assert words("cuda") == words("cpu") != []
