# Gives the site a GPU: docker compose -f compose.yaml -f gpu.yaml up
services:
  site:
    image: fedretina:cuda
    build:
      args:
        TORCH_BACKEND: ${FEDRETINA_TORCH_BACKEND:-cu130}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
