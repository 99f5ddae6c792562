# For macOS and Windows, where the vendor's compiler does not run. This image has not been built by the project.
#   docker build -t npuport .
#   docker run --rm -it -v "$PWD:/models" -v npuport:/cache npuport convert model.onnx --target rk3588 -o model.rk3588
# The compiler is proprietary, so it is not in the image. The first conversion installs it into /cache.
FROM python:3.11-slim-bookworm

# The wheel of ncnn needs OpenMP, and its dependency opencv-python needs the other two.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 libgl1 libglib2.0-0 \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/npuport
COPY pyproject.toml README.md LICENSE NOTICE ./
COPY src src
# A CPU torch goes in before the extras, for which pip would otherwise take the CUDA build.
RUN pip install --no-cache-dir . \
    && python -m npuport.toolchain.cpu_torch > torch.txt \
    && pip install --no-cache-dir -r torch.txt '.[all]'

ENV NPUPORT_CACHE=/cache/npuport HF_HOME=/cache/huggingface
VOLUME /cache
WORKDIR /models
ENTRYPOINT ["npuport"]
CMD ["--help"]
