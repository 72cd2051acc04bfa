use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex};

use tempfile::TempDir;

use super::cluster::Server;
use super::{PASSWORD, free_port, wait_until};

/// What docs/clickhouse.md says that a load needs.
const GRANTS: [&str; 6] = [
    "TABLE ENGINE ON *",
    "SELECT, INSERT, ALTER, CREATE TABLE, DROP TABLE, TRUNCATE, OPTIMIZE, CREATE DATABASE ON scene_*.*",
    "SELECT ON system.clusters",
    "SELECT ON system.processes",
    "REMOTE ON *.*",
    "CREATE TEMPORARY TABLE ON *.*",
];

/// Two servers, which are the shards of the cluster `two`. Each is a target by itself too.
pub struct ClickHouse {
    pub ports: [u16; 2],
    tcp_ports: [u16; 2],
    folders: [TempDir; 2],
    servers: Mutex<[Option<Server>; 2]>,
}

impl ClickHouse {
    /// For tests that keep to a database of their own.
    pub fn shared() -> &'static ClickHouse {
        static SHARED: LazyLock<ClickHouse> = LazyLock::new(ClickHouse::start);
        &SHARED
    }

    pub fn start() -> ClickHouse {
        let (ports, tcp_ports) = ([free_port(), free_port()], [free_port(), free_port()]);
        let folders = [0, 1].map(|_| TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        let both = ClickHouse { ports, tcp_ports, folders, servers: Mutex::default() };
        [0, 1].into_iter().for_each(|node| both.start_node(node));
        both
    }

    pub fn start_node(&self, node: usize) {
        let (root, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")), self.folders[node].path());
        let login = |name: &str, grants: &[&str]| {
            let grants: String = grants.iter().map(|grant| format!("<query>GRANT {grant}</query>")).collect();
            format!("<{name}><password>{PASSWORD}</password><grants>{grants}</grants></{name}>")
        };
        let users = login("etl", &GRANTS) + &login("dashboard", &["SELECT ON scene_granted.t"]);
        let users = format!("<profiles><default/></profiles><users><default><password/></default>{users}</users>");
        std::fs::write(folder.join("users.xml"), format!("<clickhouse>{users}</clickhouse>")).unwrap();
        let replicas =
            self.tcp_ports.map(|port| format!("<replica><host>127.0.0.1</host><port>{port}</port></replica>"));
        let [first, second] = &replicas;
        let configuration = format!(
            "<user_directories><users_xml><path>users.xml</path></users_xml></user_directories><remote_servers>\
             <two><shard>{first}</shard><shard>{second}</shard></two><mirrored><shard>{first}{second}</shard></mirrored>\
             </remote_servers>"
        );
        let mut command = Command::new(root.join("target/tools/python/bin/python"));
        command.arg(root.join("scripts/clickhouse_node.py")).arg(folder);
        command.args([self.ports[node].to_string(), self.tcp_ports[node].to_string(), configuration]);
        let mut server = Server(command.stdin(Stdio::piped()).spawn().unwrap());
        wait_until("ClickHouse listens", || {
            assert!(server.0.try_wait().unwrap().is_none(), "ClickHouse did not start");
            TcpStream::connect(("127.0.0.1", self.ports[node])).is_ok()
        });
        self.servers.lock().unwrap()[node] = Some(server);
    }

    /// With no shutdown, as in a crash.
    pub fn stop_node(&self, node: usize) {
        self.servers.lock().unwrap()[node] = None;
    }

    /// Each row as the server's text, with `|` between values. `login` is the URL's parameters.
    pub fn try_rows(&self, node: usize, login: &str, sql: &str) -> Result<Vec<String>, String> {
        let format = "default_format=CustomSeparated&format_custom_field_delimiter=%7C&format_custom_escaping_rule=Raw";
        let url = format!(
            "http://127.0.0.1:{}/?{format}&format_tsv_null_representation=NULL&wait_end_of_query=1&{login}",
            self.ports[node]
        );
        let request = ureq::post(url).config().http_status_as_error(false).proxy(None).build();
        let mut response = request.send(sql).map_err(|error| error.to_string())?;
        let text = response.body_mut().with_config().lossy_utf8(true).read_to_string().unwrap();
        if response.status().is_success() { Ok(text.lines().map(str::to_owned).collect()) } else { Err(text) }
    }
}

/// A database of a test's own, on one server or across the cluster.
pub struct ChDatabase<'a> {
    pub servers: &'a ClickHouse,
    pub name: String,
    pub is_cluster: bool,
}

impl<'a> ChDatabase<'a> {
    pub fn new(servers: &'a ClickHouse, name: &str, is_cluster: bool) -> ChDatabase<'a> {
        for node in [0, 1] {
            servers.try_rows(node, "", &format!("CREATE DATABASE {name} ENGINE = Atomic")).unwrap();
        }
        ChDatabase { servers, name: name.to_owned(), is_cluster }
    }

    pub fn url(&self) -> String {
        self.url_at(self.servers.ports[0])
    }

    pub fn url_at(&self, port: u16) -> String {
        let cluster = if self.is_cluster { "?cluster=two" } else { "" };
        format!("clickhouse://etl:{PASSWORD}@127.0.0.1:{port}/{}{cluster}", self.name)
    }

    #[track_caller]
    pub fn rows_on(&self, node: usize, sql: &str) -> Vec<String> {
        self.servers
            .try_rows(node, &format!("database={}", self.name), sql)
            .unwrap_or_else(|error| panic!("{error} in {sql}"))
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.rows_on(0, sql)
    }

    /// decant's tables, but for its records and the rows that a cluster shows.
    pub fn leftovers(&self) -> Vec<String> {
        let sql = "SELECT name FROM system.tables WHERE database = currentDatabase() AND name LIKE '_decant_%_%_%' \
                   AND name != '_decant_records' AND name NOT IN \
                   (SELECT extract(engine_full, '_decant_[a-z0-9_]+') FROM system.tables)";
        [0, 1].map(|node| self.rows_on(node, sql)).concat()
    }
}
