"""Words that columns are commonly called, in lower case."""

import re

from dpone.contracts.names import snake_case

# These also stand inside longer names, as in `Nombre del cliente`.
_PARTS = """
id name code number type description category status address title nr nummer bezeichnung typ
nom libellé numéro nombre código codigo tipo nome codice navn namn naam kode kod nazwa název nimi
имя название наименование код номер тип назва
"""
# German, Dutch and the Nordic languages join them to another word. So do Chinese and Japanese.
_ENDING = re.compile(
    r".(name|nummer|[ck]ode|bezeichnung|adresse|gruppe|kategorie|klasse|kürzel|schlüssel|status|typ"
    r"|sart|navn|namn|naam|nimi|名|名称|编号|代码|コード)$"
)
_NAMES = """
label city country region surname firstname lastname username sku key value comment comments notes
remarks department gender zip postcode currency url question answer word column uuid iso
occupation profession nationality keyword abbreviation alias acronym synonym definition meaning
translation explanation subcategory sector industry territory timezone continent locale ticker
symbol priority severity tier campaign manufacturer provider hostname domain parameter attribute
permission genre species ethnicity assignee recipient sender destination variant identifier
role brand color colour language level topic skill
beruf währung standort kommentar hauptstadt bundesland landkreis bezirk kürzel abkürzung bedeutung
begriff erklärung übersetzung schlüssel frage antwort sprache hersteller anbieter branche filiale
kostenstelle niederlassung einheit geschlecht anrede titel ansprechpartner priorität kampagne
farbe marke gebiet kanton sparte thema
vorname nachname stadt ort wohnort straße strasse beschreibung kategorie abteilung bemerkung wert
prénom prenom pays adresse catégorie commentaire valeur apellido apellidos ciudad país dirección
descripción descripcion categoría categoria valor cognome città indirizzo descrizione valore
sobrenome cidade endereço descrição voornaam achternaam woonplaats plaats omschrijving adres
fornavn etternavn efternavn förnamn efternamn sted beskrivelse beskrivning kategori etunimi sukunimi
kaupunki osoite imię nazwisko miasto opis kategoria jméno příjmení město adresa popis név város
isim soyad soyadı şehir ülke açıklama nume oraș nama alamat tên όνομα πόλη
фамилия фио город страна адрес описание категория статус должность прізвище місто країна
отчество ключ значение термин определение перевод сокращение расшифровка вопрос ответ комментарий
подкатегория подразделение отрасль производитель бренд контрагент номенклатура артикул язык
профессия параметр приоритет кампания цвет валюта сегмент раздел обозначение
姓名 名称 名字 城市 国家 地址 类型 类别 编号 备注 描述 名前 氏名 住所 都市 都道府県 コード 備考
이름 성명 도시 주소 코드 الاسم اسم المدينة العنوان שם עיר כתובת नाम शहर ชื่อ
"""
# These are values too, as of a column of roles, of channels or of first names.
_EITHER = """
customer client user product item company supplier vendor employee manager owner author account
order email mail phone state province county district street location place area group team
job position model size unit source target channel text message
note subject tag kind class parent child from to date
time price amount term path file link segment store project task action result reason person x y k v
kunde produkt artikel firma land gruppe telefon ville produit société cliente producto empresa
estado provincia correo teléfono prodotto paese produto klant by stad ad kraj ime kota maa nome
contact town market login field summary feedback organization organisation school
make artist album song book publisher capital zone division branch warehouse
site airport origin exchange payment method cost center centre business line sales rep agent partner
plan feature service host environment platform device application system table error event stage
day month season shift period student teacher course grade player league member material option step
modell bereich kreis rolle funktion vorgesetzter quelle kanal lager projekt konto art
autor grund monat größe слово книга столица область округ район группа
менеджер руководитель ответственный филиал магазин склад источник канал договор проект роль модель
марка автор тема причина месяц размер формат вид пол единица измерения пользователь услуга тариф
kontakt lieferant benutzer mitarbeiter entreprise commune couleur métier rue devise remarque usuario
proveedor municipio puesto calle moneda azienda comune bedrijf gemeente straat selskap
kommune poststed valuta företag klient ulica kolor waluta uwagi il ilçe şirket müşteri ürün renk
организация сотрудник поставщик улица примечание 姓 名 国 色 職業 职位 颜色
клиент товар компания отдел регион телефон почта 客户 产品 部门 公司 电话 商品 会社 部署
"""
# These are values so often that they count only within a longer name, such as `First name`.
_OFTEN_VALUES = """
mobile home office billing shipping first last full old new original medium
english german french spanish russian en de fr es ru deutsch englisch französisch spanisch russisch
русский английский немецкий
"""
_PART_WORDS, _VALUE_WORDS = set(_PARTS.split()), set(_OFTEN_VALUES.split())
_EITHER_WORDS = {*_EITHER.split(), *_VALUE_WORDS}
_ALL_WORDS = {*_NAMES.split(), *_PART_WORDS, *_EITHER_WORDS}


def is_column_word(text: str) -> bool:
    """As `City` or `Customer name`, which are seldom values."""
    words = _words(text)
    return words <= _ALL_WORDS and not words <= _EITHER_WORDS


def may_be_column_word(text: str) -> bool:
    """Also as `Customer`, `Kundenname` or `Dialling code`, but not as `Mexico City`."""
    words = _words(text)
    inside = words & _PART_WORDS or any(map(_ENDING.search, words))
    return bool(inside or (words <= _ALL_WORDS and not words <= _VALUE_WORDS))


def _words(text: str) -> set[str]:
    return set(filter(None, snake_case(text[:80]).split("_")))
