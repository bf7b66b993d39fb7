from tests.torch.conftest import cpu_tensors_stay_on_the_cpu  # noqa: F401
