//! Takes the delivery reports of all transactional producers on one thread. A flush ends only once
//! another thread has taken them.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::Thread;

use rdkafka::bindings as native;
use rdkafka::producer::{BaseProducer, Producer, ProducerContext};
use rdkafka::types::RDKafka;

use crate::background_drop::BackgroundDrop;
use crate::lock;
use crate::native::Owned;

static PRODUCERS: Mutex<Vec<Weak<dyn Reporting>>> = Mutex::new(Vec::new());
static THREAD: OnceLock<Thread> = OnceLock::new();

trait Reporting: Send + Sync {
    fn take_reports(&self);
}

impl<C: ProducerContext> Reporting for BackgroundDrop<BaseProducer<C>> {
    fn take_reports(&self) {
        let queue = main_queue(self);
        // SAFETY: the producer outlives the handle on its queue.
        while unsafe { native::rd_kafka_queue_length(queue.0) } > 0 {
            self.poll(std::time::Duration::ZERO);
        }
    }
}

/// Has the producer's reports taken for as long as it lives.
pub(crate) fn serve<C: ProducerContext>(
    producer: &Arc<BackgroundDrop<BaseProducer<C>>>,
) -> std::io::Result<()> {
    let mut producers = lock(&PRODUCERS);
    if THREAD.get().is_none() {
        let started = std::thread::Builder::new().name("deliveries".to_owned()).spawn(run)?;
        THREAD.get_or_init(|| started.thread().clone());
    }
    producers.retain(|producer| producer.strong_count() > 0);
    producers.push(Arc::downgrade(producer) as _);
    let queue = main_queue(producer);
    // SAFETY: the callback uses neither of its arguments, and calls nothing in librdkafka.
    unsafe {
        native::rd_kafka_queue_cb_event_enable(queue.0, Some(on_report), std::ptr::null_mut());
    }
    // The callback comes only when the queue was empty, and it may not be.
    wake();
    Ok(())
}

fn run() {
    loop {
        let producers: Vec<_> = lock(&PRODUCERS).iter().filter_map(Weak::upgrade).collect();
        producers.into_iter().for_each(|producer| producer.take_reports());
        std::thread::park();
    }
}

fn wake() {
    THREAD.get().into_iter().for_each(Thread::unpark);
}

extern "C" fn on_report(_: *mut RDKafka, _: *mut c_void) {
    wake();
}

fn main_queue(producer: &BaseProducer<impl ProducerContext>) -> Owned<native::rd_kafka_queue_t> {
    // SAFETY: the producer is alive, and each caller drops the handle before it.
    let queue = unsafe { native::rd_kafka_queue_get_main(producer.client().native_ptr()) };
    Owned(queue, native::rd_kafka_queue_destroy)
}
