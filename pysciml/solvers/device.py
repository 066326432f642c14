"""Where PyTorch computes."""

import torch

CPU = torch.device("cpu")


def choose_device(device: str | torch.device) -> torch.device:
    """Return the device, once a float64 has been there and back."""
    try:
        named = torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(
            f"There is no device {device!r}. Use 'cpu', 'cuda' or the like of 'cuda:1'."
        ) from None
    try:
        probe = torch.ones((), dtype=torch.float64, device=named)
        probe.item()
    # Each backend has its own way to say that it is absent.
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise ValueError(
            f"PyTorch {torch.__version__} cannot compute in float64 on device {str(named)!r} here "
            f"({reason}). Use device='cpu', or check the driver and that PyTorch was built for it."
        ) from None
    return probe.device
