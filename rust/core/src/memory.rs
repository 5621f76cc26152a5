//! Fallible allocation of large buffers. `vec!` aborts the process if it cannot allocate.

use crate::error::{Error, Result};

const BYTES_PER_GIGABYTE: f64 = 1e9;

/// Checks that `byte_count` bytes can be allocated now, and fails as [`allocate_filled`] does.
pub fn check_available(byte_count: usize, purpose: &str, hint: &str) -> Result<()> {
    // The optimizer may remove an unused allocation, and assume that it succeeded.
    drop(std::hint::black_box(allocate_empty::<u8>(byte_count, purpose, hint)?));
    Ok(())
}

/// Checks that `bytes_per_cell` bytes can be allocated now for each of `cell_count` cells. The error message
/// states how many cells would fit.
pub fn check_cell_capacity(cell_count: usize, bytes_per_cell: usize, purpose: &str) -> Result<()> {
    const STEP_COUNT: usize = 100;
    let fits = |cell_count: usize| check_available(cell_count * bytes_per_cell, purpose, "").is_ok();
    if fits(cell_count) {
        return Ok(());
    }
    let mut smaller_counts = (1..STEP_COUNT).rev().map(|step| cell_count / STEP_COUNT * step);
    let max_cell_count = smaller_counts.find(|&count| fits(count)).unwrap_or(0);
    let hint =
        format!("about {max_cell_count} of its {cell_count} cells would fit; subsample them, or add memory");
    check_available(cell_count * bytes_per_cell, purpose, &hint)
}

fn allocate_empty<T>(capacity: usize, purpose: &str, hint: &str) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(capacity).map_err(|_| {
        let gigabytes = capacity as f64 * size_of::<T>() as f64 / BYTES_PER_GIGABYTE;
        Error::LimitExceeded(format!(
            "{purpose} needs about {gigabytes:.1} GB, which this process cannot get; {hint}"
        ))
    })?;
    Ok(values)
}

/// Allocates `count` copies of `value`. The error message names the `purpose`, and ends with the `hint`.
pub fn allocate_filled<T: Clone>(value: T, count: usize, purpose: &str, hint: &str) -> Result<Vec<T>> {
    let mut values = allocate_empty(count, purpose, hint)?;
    #[cfg(target_os = "linux")]
    request_huge_pages(values.spare_capacity_mut());
    values.resize(count, value);
    Ok(values)
}

/// Reading a matrix by column touches one page per row, so with small pages TLB misses dominate its cost.
#[cfg(target_os = "linux")]
fn request_huge_pages<T>(values: &mut [T]) {
    const HUGE_PAGE_SIZE: usize = 2 << 20;
    let start = values.as_mut_ptr().cast::<u8>();
    let padding = start.align_offset(HUGE_PAGE_SIZE);
    let byte_count = size_of_val(values).saturating_sub(padding) / HUGE_PAGE_SIZE * HUGE_PAGE_SIZE;
    if byte_count > 0 {
        // SAFETY: the range lies within `values`, and this advice does not change its contents. Failure is harmless.
        unsafe { libc::madvise(start.add(padding).cast(), byte_count, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn check_cell_capacity_beyond_address_space_states_cell_count() {
        assert!(check_cell_capacity(1000, 1000, "parsimony").is_ok());
        let error = check_cell_capacity(1000, 1 << 50, "parsimony").unwrap_err();
        assert!(error.to_string().contains("about 0 of its 1000 cells would fit"));
    }
}
