use std::fs;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::cluster::{Server, script};
use super::{PASSWORD, Scene, free_port, wait_until};

/// PgBouncer in transaction mode, in front of some scenes on one cluster.
pub struct Pooler {
    pub port: u16,
    _server: Server,
    _folder: TempDir,
}

impl Pooler {
    pub fn start(scenes: &[&Scene], pool_size: u32) -> Pooler {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let users: String = scenes.iter().map(|scene| format!("\"{}\" \"{PASSWORD}\"\n", scene.name)).collect();
        fs::write(folder.path().join("users"), users).unwrap();
        let settings = [
            format!("[databases]\n* = host=127.0.0.1 port={}", scenes[0].cluster.port),
            format!("[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir ="),
            format!(
                "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = {pool_size}\n"
            ),
        ];
        fs::write(folder.path().join("pgbouncer.ini"), settings.join("\n")).unwrap();
        let program = script("find-program.sh").arg("pgbouncer").stderr(Stdio::inherit()).output().unwrap().stdout;
        let mut command = Command::new("sh");
        command
            .args(["-c", r#""$@" 2>/dev/null & cat >/dev/null; kill $!"#, "-"])
            .arg(script("as-server.sh").get_program());
        command.arg(folder.path()).args([String::from_utf8(program).unwrap().trim(), "pgbouncer.ini"]);
        let _server = Server(command.stdin(Stdio::piped()).spawn().unwrap());
        wait_until("PgBouncer listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        Pooler { port, _server, _folder: folder }
    }
}
