"""How well default `MMPK()` forecasts patients that it never saw, and how well it recovers Omega."""
