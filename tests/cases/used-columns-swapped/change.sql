ALTER TABLE users CHANGE email login VARCHAR(80), CHANGE login email VARCHAR(80);
