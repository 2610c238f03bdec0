# The emulator without SQL Server: docker compose -f deploy/emulator/compose.yaml up
name: trunkline-emulator
services:
  emulator:
    image: trunkline-emulator
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
      target: emulator
    volumes:
      - ${CONFIG_PATH:-./Config.json}:/ServiceBus_Emulator/ConfigFiles/Config.json:ro
    # The key is public, so only this machine is let in.
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:5300:5300
