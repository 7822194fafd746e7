//! A DNS server that gives every name the same, changeable, never cached IPv4 answers.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use hickory_resolver::proto::op::{Message, OpCode};
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use tokio::net::UdpSocket;

pub struct DnsServer {
    pub address: SocketAddr,
    /// `None` while it is silent.
    answers: Arc<Mutex<Option<Vec<Ipv4Addr>>>>,
}

impl DnsServer {
    pub async fn start(answers: &[&str]) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let server = Self { address: socket.local_addr().unwrap(), answers: Arc::default() };
        server.answer(answers);
        let answers = server.answers.clone();
        tokio::spawn(async move {
            let mut packet = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut packet).await {
                let Some(answers) = answers.lock().unwrap().clone() else { continue };
                let question = Message::from_vec(&packet[..length]).unwrap();
                let query = question.queries[0].clone();
                let mut response = Message::response(question.metadata.id, OpCode::Query);
                for address in answers.iter().filter(|_| query.query_type() == RecordType::A) {
                    response.add_answer(Record::from_rdata(query.name().clone(), 0, RData::A((*address).into())));
                }
                response.add_query(query);
                socket.send_to(&response.to_vec().unwrap(), client).await.unwrap();
            }
        });
        server
    }

    pub fn answer(&self, addresses: &[&str]) {
        *self.answers.lock().unwrap() = Some(addresses.iter().map(|address| address.parse().unwrap()).collect());
    }

    pub fn fall_silent(&self) {
        *self.answers.lock().unwrap() = None;
    }
}
