//! Runs computations in a thread pool, while the calling thread handles signals and reports progress.

use std::process;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use cellkin_core::ProgressMonitor;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::IntoPyResult;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The execution options of a call: the thread count, a callback for the number of completed colonies, and for a
/// batch of one large colony, its scheduler.
///
/// All parallel work must go through [`PyJob::run`], because Rayon's global pool deadlocks after a fork.
#[pyclass(frozen, name = "Job", module = "cellkin._core")]
pub struct PyJob {
    thread_count: usize,
    progress_callback: Option<Py<PyAny>>,
    pub scheduler: Option<Py<PyAny>>,
}

#[pymethods]
impl PyJob {
    #[new]
    #[pyo3(signature = (threads, progress=None, scheduler=None))]
    fn new(threads: usize, progress: Option<Py<PyAny>>, scheduler: Option<Py<PyAny>>) -> Self {
        Self { thread_count: threads, progress_callback: progress, scheduler }
    }
}

impl PyJob {
    /// Runs `compute` in the thread pool without the GIL. An exception from a signal handler or from the
    /// progress callback cancels the computation, and is raised when it has stopped.
    pub fn run<T: Send>(
        &self,
        py: Python<'_>,
        compute: impl FnOnce(&ProgressMonitor) -> cellkin_core::Result<T> + Send,
    ) -> PyResult<T> {
        let pool = get_thread_pool(self.thread_count)?;
        let monitor = &ProgressMonitor::default();
        py.detach(|| {
            pool.in_place_scope(|scope| {
                let (sender, receiver) = channel();
                scope.spawn(move |_| drop(sender.send(compute(monitor))));
                loop {
                    match receiver.recv_timeout(POLL_INTERVAL) {
                        Ok(result) => return result.into_py_result(),
                        Err(RecvTimeoutError::Timeout) => {
                            self.poll_interpreter(monitor).inspect_err(|_| monitor.cancel())?
                        }
                        Err(RecvTimeoutError::Disconnected) => {
                            return Err(PyRuntimeError::new_err("a worker thread panicked"));
                        }
                    }
                }
            })
        })
    }

    /// Runs pending signal handlers, and calls the progress callback.
    fn poll_interpreter(&self, monitor: &ProgressMonitor) -> PyResult<()> {
        Python::attach(|py| {
            py.check_signals()?;
            if let Some(callback) = &self.progress_callback {
                callback.call1(py, (monitor.completed_colony_count(),))?;
            }
            Ok(())
        })
    }
}

struct CachedPool {
    process_id: u32,
    thread_count: usize,
    pool: Arc<ThreadPool>,
}

/// Returns this process's pool of `thread_count` threads, creating it on first use.
///
/// A forked child inherits its parent's pools without their threads, so it creates its own. The lock is taken
/// only while the GIL is held, and therefore never across a fork.
fn get_thread_pool(thread_count: usize) -> PyResult<Arc<ThreadPool>> {
    static POOLS: Mutex<Vec<CachedPool>> = Mutex::new(Vec::new());
    let process_id = process::id();
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(cached) =
        pools.iter().find(|cached| cached.process_id == process_id && cached.thread_count == thread_count)
    {
        return Ok(cached.pool.clone());
    }
    let pool = ThreadPoolBuilder::new().num_threads(thread_count).build();
    let pool = Arc::new(pool.map_err(|error| PyRuntimeError::new_err(error.to_string()))?);
    pools.push(CachedPool { process_id, thread_count, pool: pool.clone() });
    Ok(pool)
}

/// Returns the number of CPUs that this process may use, given its affinity mask and cgroup quota.
///
/// Reading the quota costs more than a small job, so the result is cached per process.
#[pyfunction]
pub fn count_available_threads() -> usize {
    static CACHE: Mutex<(u32, usize)> = Mutex::new((0, 1));
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let (process_id, thread_count) = &mut *cache;
    if *process_id != process::id() {
        *process_id = process::id();
        *thread_count = std::thread::available_parallelism().map_or(1, usize::from);
    }
    *thread_count
}
