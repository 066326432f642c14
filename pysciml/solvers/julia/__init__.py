"""The Julia engine: installing and starting Julia, generating kernels, and calling them."""
