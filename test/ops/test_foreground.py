import torch
from torch.nn.functional import normalize

from oiparts_ros.ops.foreground import compute_thickness, estimate_foreground


def test_a_patch_that_resembles_no_key_is_background(device):
    # A handle, a blade, the table, and an unknown object whose nearest key is the blade.
    query = normalize(torch.tensor([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0.3, 0, 1]], device=device))
    labels, zeros = torch.eye(3, device=device)[[1, 2, 0]], query.new_zeros(3)
    foreground = estimate_foreground(
        query[None],
        query @ query[:3].T,
        zeros,
        labels,
        zeros,
        query.new_full((2,), 0.5),
        temperature=0.03,
        self_support=20,
    )
    assert (foreground[0] > 0.5).tolist() == [True, True, False, False]


def test_thickness_runs_from_a_line_to_a_square():
    line, square = torch.zeros(2, 12, 12)
    line[5], square[1:11, 1:11] = 1, 1
    assert (compute_thickness(line), compute_thickness(square)) == (0, 1)
