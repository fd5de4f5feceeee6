import numpy as np
import pytest

from fedretina.protocol.envelope import Envelope

PIECE = 4 << 20


@pytest.mark.parametrize(
    ("size", "pieces"), [(0, 1), (1, 1), (PIECE, 1), (PIECE + 1, 2), (11 * PIECE, 11)]
)
def test_an_envelope_survives_being_cut_into_pieces(size, pieces):
    payload = np.random.default_rng(size).bytes(size)
    envelope = Envelope(run_id="ab" * 16, holds="Step", site="east", payload=payload)
    cut = envelope.pieces()
    assert len(cut) == pieces
    assert Envelope.from_pieces(dict(sorted(cut.items()))) == envelope


@pytest.mark.parametrize("pieces", [{}, {"config": {"lr": 1}}, {"0": {"payload": 3}}, {"0": {}}])
def test_another_apps_message_is_no_envelope(pieces):
    with pytest.raises(ValueError, match="not fedretina's"):
        Envelope.from_pieces(pieces)
