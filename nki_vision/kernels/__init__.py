"""Plain NKI. Each kernel walks a plan that `nki_vision.plan` made on the host."""
