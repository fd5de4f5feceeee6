# One image for the coordinator and the sites. Build it from the repository's root:
#   docker build -f docker/Dockerfile -t fedretina .
# For NVIDIA GPUs, add --build-arg TORCH_BACKEND=cu130, or the CUDA version of your driver.
FROM python:3.11-slim-bookworm AS build
ARG TORCH_BACKEND=cpu
RUN pip install --no-cache-dir "uv>=0.8" && python -m venv /opt/fedretina
WORKDIR /source
COPY . .
RUN uv pip install --python /opt/fedretina/bin/python --no-cache --compile-bytecode \
    --torch-backend "$TORCH_BACKEND" --constraints constraints.txt .

FROM python:3.11-slim-bookworm
RUN useradd --uid 1000 --home-dir /work --create-home fedretina
COPY --from=build /opt/fedretina /opt/fedretina
COPY docker/demo/draw_images.py /opt/demo/draw_images.py
# USER and HOME are spelled out, because compose may run the image under another uid.
ENV PATH=/opt/fedretina/bin:$PATH USER=fedretina HOME=/work FEDRETINA_CACHE=/work/cache
USER 1000:1000
WORKDIR /work
# Healthy means: a site that is connected, or a coordinator whose SuperLink answers.
HEALTHCHECK --interval=30s --timeout=20s --start-period=10m \
    CMD test -f site/connected || fedretina federation status
CMD ["fedretina", "--help"]
