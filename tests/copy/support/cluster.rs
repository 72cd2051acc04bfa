use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use postgres::{Client, NoTls};

use super::wait_until;

pub fn script(name: &str) -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts").join(name))
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A process that ends when its input closes, and so also when the tests are killed.
pub struct Server(pub Child);

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        self.0.wait().unwrap();
    }
}

pub struct Cluster {
    pub port: u16,
    pub password: String,
    pub data: PathBuf,
    pub bin: PathBuf,
    _server: Server,
}

impl Cluster {
    /// For tests that keep to a database of their own.
    pub fn shared() -> &'static Cluster {
        static SHARED: LazyLock<Cluster> = LazyLock::new(Cluster::start);
        &SHARED
    }

    pub fn start() -> Cluster {
        Cluster::for_tests(script("with-postgres.sh"))
    }

    pub fn of_version(major: u32) -> Cluster {
        let mut command = script("with-postgres.sh");
        command.env_remove("PG_BIN").env("PG_MAJOR", major.to_string());
        Cluster::for_tests(command)
    }

    fn for_tests(command: Command) -> Cluster {
        let cluster = Cluster::launch(command);
        // Tests decide when pages become all-visible.
        cluster.configure(&[("autovacuum", "off"), ("fsync", "off")]);
        cluster
    }

    pub fn standby(&self) -> Cluster {
        let mut command = script("with-postgres.sh");
        command.env("STANDBY_OF", self.url("postgres"));
        let mut standby = Cluster::launch(command);
        standby.password = self.password.clone();
        standby
    }

    fn launch(mut command: Command) -> Cluster {
        let hold = r#"printf '%s\n' "$PGPORT" "$PGPASSWORD" "$PGDATA" "$PG_BIN"; cat >/dev/null"#;
        let mut server =
            Server(command.args(["sh", "-c", hold]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(server.0.stdout.take().unwrap()).lines();
        let mut line = || lines.next().expect("PostgreSQL did not start").unwrap();
        Cluster {
            port: line().parse().unwrap(),
            password: line(),
            data: line().into(),
            bin: line().into(),
            _server: server,
        }
    }

    /// The folder that holds the data folder and the Unix socket.
    pub fn psql(&self) -> Command {
        let mut command = script("psql.sh");
        command.env("PG_BIN", &self.bin);
        command
    }

    pub fn folder(&self) -> &Path {
        self.data.parent().unwrap()
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres:{}@127.0.0.1:{}/{database}", self.password, self.port)
    }

    pub fn connect(&self, database: &str) -> Client {
        Client::connect(&self.url(database), NoTls).unwrap()
    }

    /// Applies these settings, and whatever was written to the configuration files.
    pub fn configure(&self, settings: &[(&str, &str)]) {
        let mut admin = self.connect("postgres");
        for (name, value) in settings {
            admin.batch_execute(&format!("ALTER SYSTEM SET {name} = '{value}'")).unwrap();
        }
        let mut loaded_at = || admin.query_one("SELECT pg_conf_load_time()::text", &[]).unwrap().get::<_, String>(0);
        let before = loaded_at();
        self.run("pg_ctl", &["reload"]);
        wait_until("the server reloads", || loaded_at() != before);
    }

    /// Runs one of PostgreSQL's programs as the server's account, which is also given every file in its folder.
    pub fn run(&self, program: &str, arguments: &[&str]) {
        let mut command = script("as-server.sh");
        command.arg(self.folder()).arg(self.bin.join(program)).args(arguments);
        let status = command
            .env("PGDATA", &self.data)
            .env("PGPORT", self.port.to_string())
            .stdout(Stdio::null())
            .status()
            .unwrap();
        assert!(status.success(), "{program} failed");
    }
}
