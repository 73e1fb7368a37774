import asyncio
import secrets

import asyncpg
import pytest
from yarl import URL

from gateway.store import Database, GroupWriter, Lease, LeaseLost, identity, migrate
from gateway.store.database import NotMigrated
from gateway.util.errors import InvalidInput, StoreUnreachable
from tests.support import eventually, free_port


async def test_workers_that_start_together_migrate_once(database_url):
    databases = [Database(database_url, "my-Shop", timeout=60) for _ in range(4)]
    applied = await asyncio.gather(*map(migrate, databases))
    assert sorted(map(bool, applied)) == [False, False, False, True]
    assert len({await identity(database) for database in databases}) == 1

    await databases[0].execute("INSERT INTO {schema}.migrations VALUES ('9999_from_a_later_version')")
    assert await migrate(databases[0]) == []
    for database in databases:
        await database.close()


async def test_a_role_that_cannot_create_a_schema_uses_one_made_for_it(database_url, sql):
    role = f"role_{secrets.token_hex(4)}"
    sql.script(f"create role {role} login password 'pw'")
    database = Database(str(URL(database_url).with_user(role).with_password("pw")), "ours", timeout=60)
    try:
        with pytest.raises(StoreUnreachable, match="permission denied"):
            await migrate(database)
        sql.script(f"create schema ours authorization {role}")
        assert await migrate(database)
    finally:
        await database.close()
        sql.script(f"drop owned by {role}; drop role {role}")


async def test_trouble_names_the_server_and_not_the_password():
    port = free_port()
    with pytest.raises(StoreUnreachable, match=f"127.0.0.1:{port} .*refused") as caught:
        await Database(f"postgresql://u:hunter2@127.0.0.1:{port}/db", "x").fetchval("SELECT 1")
    assert "hunter2" not in str(caught.value)
    for url in ("mysql://u:hunter2@h/db", "postgresql://u:hunter2/x@h/db", "postgresql://u:hunter2?x@h/db"):
        with pytest.raises(InvalidInput) as refused:
            Database(url, "x")
        assert "hunter2" not in str(refused.value)


async def test_a_silent_or_broken_socket_is_bounded_and_fix(database_url, proxy):
    between = proxy(database_url)
    database = Database(between.url, "x", size=1, timeout=60)
    assert await database.fetchval("SELECT 1") == 1
    between.stall()
    waits = [database.fetchval("SELECT 1", timeout=0.3) for _ in range(3)]
    assert {type(error) for error in await asyncio.gather(*waits, return_exceptions=True)} == {
        StoreUnreachable
    }
    between.heal()
    assert await database.fetchval("SELECT 2") == 2

    with pytest.raises(StoreUnreachable):
        async with database.transaction() as connection:
            between.reset()
            await eventually(connection.is_closed)
            await connection.execute("SELECT 1")
    between.heal()
    assert await database.fetchval("SELECT 3") == 3
    between.reset()  # an idle connection dies
    between.heal()
    assert await database.fetchval("SELECT 4") == 4
    between.stall()
    await database.close()


async def test_commits_are_durable_and_leave_no_session_state(database_url, sql):
    name = URL(database_url).name
    sql.script(f"alter database {name} set synchronous_commit = off")
    database = Database(database_url, "x", size=1, timeout=60)
    with pytest.raises(StoreUnreachable, match="gateway migrate"):
        await identity(database)
    await migrate(database)
    assert await database.fetchval("SHOW synchronous_commit") == "on"
    assert await database.fetchval("SELECT count(*) FROM pg_prepared_statements") == 0
    with pytest.raises(asyncpg.DivisionByZeroError):
        await database.fetchval("SELECT 1 / 0")
    await database.close()


async def test_a_read_only_database_is_unreachable(database_url, sql):
    database = Database(database_url, "x", timeout=60)
    await migrate(database)
    await database.close()
    sql.script(f"alter database {URL(database_url).name} set default_transaction_read_only = on")
    with pytest.raises(StoreUnreachable, match="read-only"):
        await Database(database_url, "x", timeout=60).check_writable()


async def test_a_lease_has_one_holder_and_fences_the_last(database_url):
    database = Database(database_url, "x", timeout=60)
    await migrate(database)
    first, second = Lease(database, "job", "a", 600), Lease(database, "job", "b", 600)
    assert [await first.acquire(), await second.acquire()] == [True, False]
    async with database.transaction() as connection:
        await first.check(connection)
        assert await first.acquire()  # a write under way does not hold up the renewal
    await database.execute("UPDATE {schema}.leases SET expires_at = now()")
    assert await second.acquire()
    assert second.epoch == first.epoch + 1
    with pytest.raises(LeaseLost):
        async with database.transaction() as connection:
            await first.check(connection)
    assert not first.held()
    assert not await first.acquire()
    await second.release()
    assert await first.acquire()
    await database.close()


async def test_a_group_fails_only_for_its_bad_item_and_an_outage_fails_all():
    groups = []

    async def write(items):
        groups.append(items)
        if "away" in items:
            raise StoreUnreachable("away")
        return [1 / item for item in items]

    writer = GroupWriter(write, max_items=3, max_waiting=4)
    results = await asyncio.gather(*map(writer.submit, [1, 0, 2, 4, 5]), return_exceptions=True)
    assert [type(result) if isinstance(result, Exception) else result for result in results] == [
        *(1, ZeroDivisionError, 0.5, 0.25, StoreUnreachable)
    ]
    assert groups == [[1, 0, 2], [1], [0, 2], [0], [2], [4]]
    results = await asyncio.gather(*map(writer.submit, ["away", 1, 1, 1]), return_exceptions=True)
    assert {type(result) for result in results} == {StoreUnreachable}
    assert await writer.submit(8) == 0.125


async def test_a_server_that_says_goodbye_between_two_statements_is_unreachable(database_url):
    database = Database(database_url, "gateway")
    with pytest.raises(StoreUnreachable):
        async with database.transaction() as connection:
            # The server's last words are read, and its close is not yet: as when they come in two packets.
            words = b"SFATAL\0C57P01\0Mterminating connection due to administrator command\0\0"
            connection._protocol.data_received(b"E" + (len(words) + 4).to_bytes(4, "big") + words)
            await connection.fetchval("SELECT 1")
    assert await database.fetchval("SELECT 1") == 1
    await database.close()


async def test_tables_of_an_earlier_version_ask_for_a_migration(database_url):
    database = Database(database_url, "x", timeout=60)
    await migrate(database)
    await database.execute("ALTER TABLE {schema}.workers DROP COLUMN recording")
    with pytest.raises(NotMigrated, match="gateway migrate"):
        await database.fetch("SELECT recording FROM {schema}.workers")
