#!/usr/bin/env bash
# Installs a pinned nvcc below a folder, with neither root nor a GPU, and prints its path.
# Usage: toolkit.sh 12|13 FOLDER
#
# NVIDIA's notes for 13.2 Update 2 mend wrong code that its compiler had made since 12.8. These two releases lie on either side.
set -euo pipefail
major=${1:?12 or 13} folder=$(realpath -m "${2:?a folder}")
case $major in
12)
  nvcc=$folder/cuda-12.6/bin/nvcc
  # NVIDIA's Python packages have no nvcc before CUDA 13.
  if [ ! -x "$nvcc" ] && ! command -v micromamba >/dev/null; then
    echo "CUDA 12 comes from conda-forge: install micromamba, or set NVCC to the nvcc of CUDA 12.6 and leave CUDA unset" >&2
    exit 1
  fi
  [ -x "$nvcc" ] || micromamba create -q -y -p "$folder/cuda-12.6" --override-channels -c conda-forge cuda-version=12.6 cuda-nvcc-impl >&2
  ;;
13)
  nvcc=$folder/cuda-13.2.2/nvidia/cu13/bin/nvcc
  [ -x "${nvcc%/*}/nvdisasm" ] || python3 -m pip install -q --upgrade --target "$folder/cuda-13.2.2" 'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm,nvdisasm]==13.2.2' >&2
  ;;
*)
  echo "CUDA must be 12 or 13, not $major" >&2
  exit 1
  ;;
esac
echo "$nvcc"
