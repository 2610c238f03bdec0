# From the repository's root: docker build -f deploy/Dockerfile -t trunkline .

# The full image has the C compiler that the hot modules need.
FROM python:3.13-bookworm AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/trunkline \
    && /opt/trunkline/bin/pip install --no-cache-dir --constraint requirements-dev.txt ".[postgres]" \
    && /opt/trunkline/bin/trunkline --version | grep compiled

FROM python:3.13-slim-bookworm
COPY --from=build /opt/trunkline /opt/trunkline
RUN useradd --uid 10001 --no-create-home trunkline && install -d -o trunkline -m 700 /data
ENV PATH=/opt/trunkline/bin:$PATH TRUNKLINE_DATA=/data
USER 10001
VOLUME /data
EXPOSE 5671 5672 5300
HEALTHCHECK --interval=10s --start-period=10s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:5672/health')"]
ENTRYPOINT ["trunkline", "serve", "--host", "0.0.0.0"]
