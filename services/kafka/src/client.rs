//! A Kafka client that is kept supplied with login tokens for as long as it lives.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use rdkafka::ClientContext;
use rdkafka::admin::AdminClient;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::producer::{BaseProducer, FutureProducer, Producer, ProducerContext};
use rdkafka::types::RDKafka;

use crate::oauth::{Subscription, TokenSource};

/// Any of rdkafka's clients.
pub(crate) trait NativeClient {
    fn native(&self) -> *mut RDKafka;
}

impl<C: ConsumerContext> NativeClient for BaseConsumer<C> {
    fn native(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

impl<C: ProducerContext> NativeClient for BaseProducer<C> {
    fn native(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

impl<C: ClientContext + 'static> NativeClient for FutureProducer<C> {
    fn native(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

impl<C: ClientContext> NativeClient for AdminClient<C> {
    fn native(&self) -> *mut RDKafka {
        self.inner().native_ptr()
    }
}

/// A client that [`crate::Cluster::create`] has made.
pub(crate) struct KafkaClient<T> {
    /// This field comes first, so that the subscription ends before its client is destroyed.
    _tokens: Option<Subscription>,
    client: T,
}

impl<T: NativeClient> KafkaClient<T> {
    pub fn new(client: T, tokens: Option<&TokenSource>) -> Self {
        // SAFETY: the subscription is dropped before the client, and the two move only together.
        #[allow(unsafe_code)]
        let tokens = tokens.map(|source| unsafe { source.subscribe(client.native()) });
        Self { _tokens: tokens, client }
    }

    /// Puts the client where rdkafka's queues of single partitions can refer to it.
    pub fn shareable(self) -> KafkaClient<Arc<T>> {
        KafkaClient { _tokens: self._tokens, client: Arc::new(self.client) }
    }
}

impl<T> Deref for KafkaClient<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.client
    }
}

impl<T> DerefMut for KafkaClient<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.client
    }
}
