# Three clinics test a retinopathy model under image shifts, masked and over TLS, on synthetic photographs.
#   docker compose -f docker/demo/fundus.yaml up
# The services share one volume, to pass the kit and the cards. Real ones share nothing.
name: fedretina-fundus-demo

x-service: &service
  image: fedretina
  pull_policy: never
  init: true
  cap_drop: [ALL]
  volumes: ["work:/work"]

x-site: &site
  <<: *service
  depends_on:
    coordinator: {condition: service_healthy}

services:
  setup:
    <<: *service
    build:
      context: ../..
      dockerfile: docker/Dockerfile
    healthcheck: {disable: true}
    command:
      - sh
      - -ec
      - |
        test -f ready && exit
        rm -rf federation east north west images runs
        python /opt/demo/draw_images.py fundus images/maker images/east images/north images/west
        fedretina train images/maker --task dr --out runs/model
        fedretina federation init --host coordinator
        for site in east north west; do
          fedretina site init federation/kit.toml --folder $$site --name $$site \
            --data images/$$site --role robustness --tasks dr
          fedretina federation add-site $$site/card.toml
        done
        touch ready

  coordinator:
    <<: *service
    command: [fedretina, federation, up]
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, fedretina, federation, status]
      interval: 10s
      timeout: 20s
      start_period: 1m

  east:
    <<: *site
    command: [fedretina, site, up, --folder, east]
    healthcheck:
      test: [CMD, test, -f, east/connected]
      interval: 10s
      start_period: 10m

  north:
    <<: *site
    command: [fedretina, site, up, --folder, north]
    healthcheck:
      test: [CMD, test, -f, north/connected]
      interval: 10s
      start_period: 10m

  west:
    <<: *site
    command: [fedretina, site, up, --folder, west]
    healthcheck:
      test: [CMD, test, -f, west/connected]
      interval: 10s
      start_period: 10m

  run:
    <<: *site
    # Only the coordinator's own loopback reaches the Control API.
    network_mode: service:coordinator
    healthcheck: {disable: true}
    command: fedretina federation run robustness runs/model --out runs/robustness --overwrite

volumes:
  work:
