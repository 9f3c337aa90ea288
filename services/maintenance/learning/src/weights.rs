//! Reads tensors from a safetensors file, without holding the file in memory.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ndarray::{Array1, Array2};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

const MAX_HEADER_BYTES: u64 = 16 << 20;

/// An open safetensors file.
pub(crate) struct Weights {
    file: File,
    header: Metadata,
    data_start: u64,
}

impl Weights {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let mut length = [0; 8];
        file.read_exact_at(&mut length, 0)?;
        let length = u64::from_le_bytes(length);
        ensure!(length <= MAX_HEADER_BYTES, "it is not a safetensors file");
        let mut header = vec![0; length as usize];
        file.read_exact_at(&mut header, 8)?;
        let header: Metadata = serde_json::from_slice(&header)?;
        let data_start = 8 + length;
        let is_whole = file.metadata()?.len() == data_start + header.data_len() as u64;
        ensure!(is_whole, "it is cut short");
        Ok(Self { file, header, data_start })
    }

    fn tensor(&self, name: &str) -> Result<&TensorInfo> {
        let tensor = self.header.info(name).or_else(|| self.header.info(&format!("bert.{name}")));
        let tensor = tensor.with_context(|| format!("it has no tensor {name}"))?;
        ensure!(tensor.dtype == Dtype::F32, "{name} is not of 32-bit floats");
        Ok(tensor)
    }

    fn read(&self, tensor: &TensorInfo, skip: usize, count: usize) -> Result<Vec<f32>> {
        let mut bytes = vec![0; count * 4];
        let start = self.data_start + (tensor.data_offsets.0 + skip * 4) as u64;
        self.file.read_exact_at(&mut bytes, start)?;
        Ok(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
    }

    pub fn vector(&self, name: &str, length: usize) -> Result<Array1<f32>> {
        let tensor = self.tensor(name)?;
        ensure!(tensor.shape == [length], "{name} does not fit config.json");
        Ok(self.read(tensor, 0, length)?.into())
    }

    pub fn matrix(&self, name: &str, rows: usize, columns: usize) -> Result<Array2<f32>> {
        let tensor = self.tensor(name)?;
        ensure!(tensor.shape == [rows, columns], "{name} does not fit config.json");
        Ok(Array2::from_shape_vec((rows, columns), self.read(tensor, 0, rows * columns)?)?)
    }

    pub fn row(&self, name: &str, row: usize, columns: usize) -> Result<Array1<f32>> {
        let tensor = self.tensor(name)?;
        let is_there = matches!(tensor.shape[..], [rows, width] if row < rows && width == columns);
        ensure!(is_there, "{name} has no row {row} of {columns} numbers");
        Ok(self.read(tensor, row * columns, columns)?.into())
    }
}
