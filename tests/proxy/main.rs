//! The real binary, driven over sockets against mocks on loopback.

mod bridge;
mod callers;
mod cards;
mod commands;
mod config;
mod discovery;
mod forwarding;
mod grpc;
mod guard;
mod harness;
mod hosted;
mod lifecycle;
mod limits;
mod observing;
mod ownership;
mod refusals;
mod reload;
mod replicas;
mod rest;
mod state;
mod streams;
mod task_api;
mod translation;
mod webhooks;
mod zeroclaw;
