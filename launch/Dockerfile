# From the repository's root: docker build --file=launch/Dockerfile --tag=forgery-jax .
# CUDA comes from JAX's wheels, so the host needs only NVIDIA's driver and container toolkit.
FROM python:3.12-slim

COPY . /opt/forgery-jax
RUN pip install --no-cache-dir --constraint /opt/forgery-jax/constraints.txt "/opt/forgery-jax[cuda,gcs]"

# Runs, prepared datasets and caches all land in the one folder that is mounted, whoever the user is.
ENV HOME=/workspace PYTHONUNBUFFERED=1
WORKDIR /workspace
CMD ["python", "-m", "msed_jax.main", "--config=configs/demo.py"]
