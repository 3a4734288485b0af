//! Memory for arrays that are read at random.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use memmap2::MmapMut;

use crate::{Error, Result};

/// A zeroed array that starts on a cache line and lies in huge pages where the system has them. With
/// small pages, nearly every step through a graph would also miss the TLB.
pub(super) struct HugeArray<T> {
    map: MmapMut,
    element: PhantomData<T>,
}

impl<T: Pod> HugeArray<T> {
    pub(super) fn zeroed(len: usize) -> Result<Self> {
        let bytes = len * size_of::<T>();
        let map = MmapMut::map_anon(bytes)
            .map_err(|error| Error::invalid(format!("no room for {bytes} bytes of a resident graph: {error}")))?;
        // Only advice: small pages work too.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { map, element: PhantomData })
    }
}

impl<T: Pod> Deref for HugeArray<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.map)
    }
}

impl<T: Pod> DerefMut for HugeArray<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.map)
    }
}
