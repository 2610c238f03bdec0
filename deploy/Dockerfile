# Two images. From the repository's root:
#   docker build -f deploy/Dockerfile -t trunkline .
#   docker build -f deploy/Dockerfile -t trunkline-emulator --target emulator .

# The same Python in both. The first has the C compiler that the hot modules need.
ARG BUILD_IMAGE=python:3.13-bookworm
ARG BASE_IMAGE=python:3.13-slim-bookworm

FROM $BUILD_IMAGE AS build
# The source, or a wheel in dist/ that was compiled for this Python.
ARG PACKAGE=.
WORKDIR /source
COPY . .
RUN python -m venv /opt/trunkline \
    && /opt/trunkline/bin/pip install --no-cache-dir --constraint requirements-dev.txt "${PACKAGE}[postgres]" \
    && /opt/trunkline/bin/trunkline --version | grep compiled

FROM $BASE_IMAGE AS installed
COPY --from=build /opt/trunkline /opt/trunkline
RUN useradd --uid 10001 --no-create-home trunkline && install -d -o trunkline -m 700 /data
ENV PATH=/opt/trunkline/bin:$PATH
USER 10001

# In place of Microsoft's emulator. Its key is public, and it forgets everything when it stops.
FROM installed AS emulator
COPY deploy/emulator/Config.json /ServiceBus_Emulator/ConfigFiles/Config.json
# For `docker exec NAME trunkline ...`.
ENV TRUNKLINE_CONNECTION_STRING="Endpoint=sb://localhost;SharedAccessKeyName=RootManageSharedAccessKey;SharedAccessKey=SAS_KEY_VALUE;UseDevelopmentEmulator=true"
EXPOSE 5672 5300
# Not urllib, which would ask the proxy that Docker may name in every container.
HEALTHCHECK --interval=2s --start-period=30s \
    CMD ["python", "-Sc", "import http.client as h; c = h.HTTPConnection('127.0.0.1:5672'); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["trunkline", "serve", "--host", "0.0.0.0", "--emulator", "/ServiceBus_Emulator/ConfigFiles/Config.json"]

# Last, so that a build which names no target gets this one.
FROM installed AS server
ENV TRUNKLINE_DATA=/data
VOLUME /data
EXPOSE 5671 5672
HEALTHCHECK --interval=10s --start-period=10s \
    CMD ["python", "-Sc", "import http.client as h; c = h.HTTPConnection('127.0.0.1:5672'); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["trunkline", "serve", "--host", "0.0.0.0"]
