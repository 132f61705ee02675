//! A safetensors file, read a tensor at a time. Nothing is kept or mapped: the page cache is quick
//! enough, so a first query waits for no loading and the process stays small.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use serde::Deserialize;

use crate::Result;

/// The defaults let the header's `__metadata__` pass as one.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

pub struct Weights {
    file: File,
    entries: HashMap<String, Entry>,
    /// Where the header ends.
    start: u64,
}

impl Weights {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, mut length) = (File::open(path)?, [0; 8]);
        let (size, damaged) = (file.metadata()?.len(), || format!("{} is damaged", path.display()));
        file.read_exact_at(&mut length, 0).map_err(|_| damaged())?;
        let length = Some(u64::from_le_bytes(length)).filter(|length| *length <= size - 8).ok_or_else(damaged)?;
        let (mut header, start) = (vec![0; length as usize], 8 + length);
        file.read_exact_at(&mut header, 8)?;
        let entries: HashMap<String, Entry> = serde_json::from_slice(&header).map_err(|_| damaged())?;
        if entries.values().any(|entry| entry.data_offsets.1 > size - start) {
            return Err(damaged().into());
        }
        Ok(Self { file, entries, start })
    }

    /// A tensor of the given shape, or one row of it.
    pub fn read(&self, name: &str, shape: &[usize], row: Option<usize>) -> Result<Vec<f32>> {
        let entry = self.entries.get(name).or_else(|| self.entries.get(&format!("bert.{name}")));
        let entry = entry.filter(|entry| entry.shape == shape && row.unwrap_or(0) < shape[0]);
        let entry = entry.ok_or_else(|| format!("its {name} is missing, or does not fit its other files"))?;
        let kind: DType = entry.dtype.to_lowercase().parse()?;
        let count: usize = shape.iter().skip(row.map_or(0, |_| 1)).product();
        let (size, mut values) = (count * kind.size_in_bytes(), vec![0.0; count]);
        let bytes =
            bytemuck::cast_slice_mut(&mut values).get_mut(..size).ok_or("its weights are wider than 32 bits")?;
        self.file.read_exact_at(bytes, self.start + entry.data_offsets.0 + (row.unwrap_or(0) * size) as u64)?;
        match kind {
            DType::F32 => Ok(values),
            _ => Ok(Tensor::from_raw_buffer(bytes, kind, &[count], &Device::Cpu)?.to_dtype(DType::F32)?.to_vec1()?),
        }
    }
}
