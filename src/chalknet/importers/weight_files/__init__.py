"""The importer of .safetensors and .npz files."""
