INSERT INTO items VALUES(2);
INSERT INTO items VALUES(7);
CREATE TABLE holdfast_version (version INTEGER NOT NULL);
INSERT INTO holdfast_version VALUES(1);
CREATE TABLE holdfast_records (
        space TEXT NOT NULL,
        id TEXT NOT NULL,
        head TEXT NOT NULL,
        state TEXT NOT NULL,
        data TEXT NOT NULL,
        PRIMARY KEY (space, id)
    );
INSERT INTO holdfast_records VALUES('job:default','1798872403473016','(kind:"mail")','(due:8007200000000000,unique:Some("digest"),plan:"(rule:Every(6307200000000000),missed:Once)",dormant:true)','0');
INSERT INTO holdfast_records VALUES('job:default','1798872403473017','(kind:"mail")','(due:1700000000000000)','2');
INSERT INTO holdfast_records VALUES('ended:order','kept','(run:(nonce:"f416f1aa-b154-4d2f-815d-5f159fa8e0ec",started:1700000000000000,order:0,keyed:true),version:1,steps:["order"])','(outcome:Success,keep_until:18446744073709551615,recovered:false,errors:[])','2');
INSERT INTO holdfast_records VALUES('run:order','924e6b64-309e-4945-b4fa-1f75fc96a921','(run:(nonce:"924e6b64-309e-4945-b4fa-1f75fc96a921",started:1700000000000000,order:1),version:1,steps:["order"])','(at:Action(0))','6');
INSERT INTO holdfast_records VALUES('job:default','1798872403473018','(kind:"mail")','(due:1700000000000000)','7');
CREATE TABLE holdfast_markers (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO holdfast_markers VALUES('a111375e-d667-5de5-b9ff-17c91d7cc2be','7');
